"""Reading and writing of network files: bundled names, the choice of format, and compression."""

import gzip
import os
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from streambn.errors import LimitError, NetworkError, format_suggestion
from streambn.limits import MAX_NETWORK_FILE_BYTES, check_limit
from streambn.networks.network import FloatArray, Network
from streambn.tables.output.files import check_output_path, open_output_file

BUNDLED_NETWORKS = ("cancer", "asia", "alarm", "hepar2", "link", "munin")
_DATA_DIRECTORY = Path(__file__).parent.parent / "data"


@dataclass(frozen=True)
class FileFormat:
    """A reader and a writer as MODULE:FUNCTION, so that only the format in use is imported."""

    reader: str
    writer: str

    def load_reader(self) -> Callable[[bytes], tuple[Network, FloatArray | None]]:
        reader: Callable[[bytes], tuple[Network, FloatArray | None]] = resolve_name(f"{__package__}.{self.reader}")
        return reader

    def load_writer(self) -> Callable[[Network, FloatArray | None], str]:
        writer: Callable[[Network, FloatArray | None], str] = resolve_name(f"{__package__}.{self.writer}")
        return writer


_FORMATS_BY_EXTENSION = {
    ".bif": FileFormat("bif_reader:parse_bif", "bif_writer:format_bif"),
    ".toml": FileFormat("toml:parse_toml", "toml:format_toml"),
    **dict.fromkeys((".xmlbif", ".bifxml", ".xml"), FileFormat("xmlbif:parse_xmlbif", "xmlbif:format_xmlbif")),
    ".net": FileFormat("net_reader:parse_net", "net_writer:format_net"),
    ".xdsl": FileFormat("xdsl_reader:parse_xdsl", "xdsl_writer:format_xdsl"),
    ".uai": FileFormat("uai:parse_uai", "uai:format_uai"),
}


def read_network_file(name_or_path: str | os.PathLike[str]) -> tuple[Network, FloatArray | None]:
    """Return the structure and the CPDs of a bundled network or a file. The CPDs are None if the file has none.

    >>> read_network_file("asia")[0]
    <Network: 8 variables, 36 cells>
    """
    name = os.fspath(name_or_path).lower()
    path = _DATA_DIRECTORY / f"{name}.bif.gz" if name in BUNDLED_NETWORKS else Path(name_or_path)
    try:
        with gzip.open(path) if _is_gzipped(path) else path.open("rb") as file:
            file_format = select_format(path)
            data = file.read(MAX_NETWORK_FILE_BYTES + 1)
    except FileNotFoundError:
        advice = format_suggestion(path.name.partition(".")[0], BUNDLED_NETWORKS)
        raise NetworkError(
            f"Network {path} is neither a file nor a bundled network ({', '.join(BUNDLED_NETWORKS)}).{advice}"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise NetworkError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    if len(data) > MAX_NETWORK_FILE_BYTES:
        raise LimitError(f"{path} is above the limit of {MAX_NETWORK_FILE_BYTES:,} bytes after decompression.")
    try:
        return file_format.load_reader()(data)
    except MemoryError:
        raise LimitError(f"{path}: Reading the file needs more than this process's memory limit.") from None
    except LimitError as error:
        raise LimitError(f"{path}: {error}") from None
    except NetworkError as error:
        raise NetworkError(f"{path}: {error}") from None


def write_network_file(path: str | os.PathLike[str], network: Network, cpds: FloatArray | None) -> None:
    """Write `network`, with `cpds` unless None, in the format of the extension of `path`. Replacement is atomic."""
    path = Path(path)
    file_format = select_format(path)
    data = file_format.load_writer()(network, cpds).encode()
    check_limit(len(data), MAX_NETWORK_FILE_BYTES, f"size of {path} in bytes before compression")
    with open_output_file(path, NetworkError) as file:
        file.write(gzip.compress(data, compresslevel=6, mtime=0) if _is_gzipped(path) else data)


def check_network_output_path(path: str | os.PathLike[str]) -> None:
    """Raise the `NetworkError` that `write_network_file` would raise for the extension or directory of `path`."""
    select_format(path)
    check_output_path(Path(path), NetworkError)


def _is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def select_format(path: str | os.PathLike[str]) -> FileFormat:
    """Return the format that the extension of `path` names."""
    extension = Path(Path(path).name.lower().removesuffix(".gz")).suffix
    if extension not in _FORMATS_BY_EXTENSION:
        raise NetworkError(
            f"The extension of {path} names no network format. "
            f"Use one of {', '.join(_FORMATS_BY_EXTENSION)}, optionally followed by .gz. "
            "Only `streambn fit` and `streambn export` write count files (.parquet)."
        )
    return _FORMATS_BY_EXTENSION[extension]
