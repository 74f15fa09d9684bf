"""CURVE key files. A key NAME is the TOML files NAME.public and NAME.secret in a key directory."""

import logging
import os
import struct
import tomllib
from collections.abc import Collection
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Annotated, TypeAlias

import msgspec
import tomli_w
import zmq
from zmq.utils import z85

from streambn.errors import KeyFileError, ParameterError, format_names, format_suggestion
from streambn.protocol.reports import validate_name
from streambn.protocol.roles import ROLES, Key, Role

logger = logging.getLogger(__name__)

KeyDirectory: TypeAlias = str | os.PathLike[str]

PUBLIC_SUFFIX = ".public"
SECRET_SUFFIX = ".secret"

_Z85Key: TypeAlias = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}\Z")]


class _KeyFile(msgspec.Struct, forbid_unknown_fields=True):
    roles: frozenset[Role]
    public_key: _Z85Key
    secret_key: _Z85Key | None = None


def create_key(directory: KeyDirectory, name: str, roles: Collection[Role]) -> tuple[Path, Path]:
    """Write a new key pair, and return the paths of its secret and public files. Nothing is ever overwritten."""
    validate_name(name)
    if not roles or not set(roles) <= set(ROLES):
        raise ParameterError(f"roles must be one or more of {format_names(ROLES)}, not {roles!r}.")
    directory = Path(directory).expanduser()
    secret_path, public_path = directory / (name + SECRET_SUFFIX), directory / (name + PUBLIC_SUFFIX)
    public_key, secret_key = (key.decode() for key in zmq.curve_keypair())
    public_fields = {"roles": sorted(set(roles)), "public_key": public_key}
    created_paths = []
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        if secret_path.exists() or public_path.exists():
            raise KeyFileError(f"{directory} already has a key {name!r}. Delete its files first to replace it.")
        for path, mode, fields in (
            (secret_path, 0o600, public_fields | {"secret_key": secret_key}),
            (public_path, 0o644, public_fields),
        ):
            with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
                created_paths.append(path)
                tomli_w.dump(fields, file)
    except OSError as error:
        for path in created_paths:
            path.unlink()
        raise KeyFileError(f"Cannot write a key in {directory}: {error.strerror}.") from None
    return secret_path, public_path


def read_key(path: Path) -> Key:
    """Read a key file. `OSError` passes through, and invalid content raises `KeyFileError`."""
    try:
        fields = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), _KeyFile)
        for key in filter(None, (fields.public_key, fields.secret_key)):
            z85.decode(key)
    except (ValueError, struct.error):
        # The parser's message is dropped, because it could quote a secret.
        raise KeyFileError(f"{path} is not a valid key file. Create one with `streambn keys create`.") from None
    if (fields.secret_key is None) == (path.suffix == SECRET_SUFFIX):
        raise KeyFileError(f"{path} is not a {path.suffix[1:]} key file.")
    return Key(path.stem, fields.roles, fields.public_key, fields.secret_key or "")


def find_coordinator_key(directory: KeyDirectory, suffix: str) -> Key:
    """Return the directory's only public or secret key with the role `coordinator`."""
    # Otherwise each of many sites in one process would read every other site's key.
    with suppress(OSError, KeyFileError):
        path = Path(directory).expanduser()
        key = read_key(path / (_find_coordinator_name(path, suffix, get_file_version(path)) + suffix))
        if "coordinator" in key.roles:
            return key
    return _search_coordinator_key(directory, suffix)


def get_file_version(path: KeyDirectory) -> tuple[int, ...]:
    """Return a value that changes when a file's content or a directory's entries change."""
    status = os.stat(path)  # noqa: PTH116
    return status.st_ino, status.st_size, status.st_ctime_ns


@lru_cache(maxsize=16)
def _find_coordinator_name(directory: Path, suffix: str, directory_version: tuple[int, ...]) -> str:
    return _search_coordinator_key(directory, suffix).name


def _search_coordinator_key(directory: KeyDirectory, suffix: str) -> Key:
    keys = [key for key in _read_keys(directory, suffix) if "coordinator" in key.roles]
    if len(keys) == 1:
        return keys[0]
    if keys:
        names = format_names([key.name + suffix for key in keys])
        raise KeyFileError(f"{directory} has several coordinator keys: {names}. Keep only one.")
    raise KeyFileError(
        f"{directory} has no {suffix} file with the role 'coordinator'. Copy it from where you ran "
        "`streambn keys create NAME --role coordinator`."
    )


def find_client_key(directory: KeyDirectory, name: str | None) -> Key:
    """Return the secret key called `name`. Without a name, return the only one that a client could mean."""
    with suppress(OSError, KeyFileError, ParameterError):
        validate_name(name or "")
        key = read_key(Path(directory).expanduser() / f"{name}{SECRET_SUFFIX}")
        if key.roles != {"coordinator"}:
            return key
    keys = {key.name: key for key in _read_keys(directory, SECRET_SUFFIX) if key.roles != {"coordinator"}}
    if name is None:
        names = [key.name for key in keys.values() if key.roles & {"reader", "analyst", "admin"}] or list(keys)
        if len(names) > 1:
            raise KeyFileError(f"{directory} has the secret keys {format_names(names)}. Choose one with `key_name=`.")
        name = names[0] if names else None
    if name is None or name not in keys:
        raise KeyFileError(
            f"{directory} has no secret key {'for a client' if name is None else name + SECRET_SUFFIX}."
            f"{format_suggestion(name or '', keys)} Create one with `streambn keys create`."
        )
    return keys[name]


def _read_keys(directory: KeyDirectory, suffix: str) -> list[Key]:
    keys, errors = [], []
    try:
        paths = [path for path in sorted(Path(directory).expanduser().iterdir()) if path.suffix == suffix]
    except OSError as error:
        raise KeyFileError(f"Cannot read the key directory {directory}: {error.strerror}.") from None
    # A file that belongs to another user of a shared directory must not lock this one out.
    for path in paths:
        try:
            keys.append(read_key(path))
        except OSError as error:
            errors.append(f"Cannot read {path}: {error.strerror}.")
        except KeyFileError as error:
            errors.append(str(error))
    if errors and not keys:
        raise KeyFileError(errors[0])
    for message in errors:
        logger.warning("%s", message)
    return keys
