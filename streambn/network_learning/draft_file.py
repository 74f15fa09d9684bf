"""The file of a draft. Its last line is a checksum, which tells an edited file from one that may be replaced."""

import logging
import os
import shutil
import zlib
from itertools import count
from pathlib import Path

from streambn.errors import NetworkError, ParameterError
from streambn.tables.output.files import check_output_path, convert_write_errors, open_output_file

logger = logging.getLogger(__name__)

_CHECKSUM_LINE = b"\n# `streambn network learn` keeps a backup if this file is edited. Checksum: %08x\n"


def check_draft_path(path: Path) -> None:
    """Raise an error unless `write_draft` can write a file that reads back."""
    if path.suffix.lower() != ".toml":
        raise ParameterError(f"The output {path} must end in .toml, the only format that stores how columns are read.")
    check_output_path(path, NetworkError)


def write_draft(path: Path, text: str) -> None:
    """Write `text` to `path`. A file there is first copied to an unused name, unless it is an unedited draft."""
    with convert_write_errors(path, NetworkError):
        if path.is_file() and _has_edits(path.read_bytes()):
            backup_paths = (path.with_stem(f"{path.stem}.backup-{number}") for number in count(1))
            backup_path = next(candidate for candidate in backup_paths if not os.path.lexists(candidate))
            shutil.copy2(path, backup_path)
            logger.warning("%s was edited or is not a draft, so it is kept as %s.", path, backup_path)
    with open_output_file(path, NetworkError) as file:
        file.write(_append_checksum(text.encode()))


def _append_checksum(data: bytes) -> bytes:
    return data + _CHECKSUM_LINE % zlib.crc32(data)


def _has_edits(data: bytes) -> bool:
    return bool(data) and data != _append_checksum(data[: -len(_CHECKSUM_LINE % 0)])
