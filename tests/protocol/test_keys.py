import shutil

import pytest

from streambn.errors import KeyFileError, ParameterError
from streambn.protocol.keyring import Keyring
from streambn.protocol.keys import PUBLIC_SUFFIX, create_key, find_client_key, find_coordinator_key, read_key


def test_client_needs_a_key_name_only_to_choose_among_readers(tmp_path):
    create_key(tmp_path, "hub", ["coordinator"])
    with pytest.raises(KeyFileError, match="no secret key for a client"):
        find_client_key(tmp_path, None)
    create_key(tmp_path, "east", ["site"])
    create_key(tmp_path, "analyst", ["reader"])
    assert find_client_key(tmp_path, None).name == "analyst"
    create_key(tmp_path, "root", ["admin"])
    with pytest.raises(KeyFileError, match="key_name="):
        find_client_key(tmp_path, None)
    with pytest.raises(KeyFileError, match="Did you mean 'east'"):
        find_client_key(tmp_path, "eastt")
    key = find_client_key(tmp_path, "root")
    assert key.secret_key not in repr(key)


def test_coordinator_key_must_be_unique(tmp_path):
    with pytest.raises(KeyFileError, match="Cannot read the key directory"):
        find_coordinator_key(tmp_path / "absent", PUBLIC_SUFFIX)
    with pytest.raises(KeyFileError, match=r"no \.public file"):
        find_coordinator_key(tmp_path, PUBLIC_SUFFIX)
    for name in ("first", "second"):
        create_key(tmp_path, name, ["coordinator"])
    with pytest.raises(KeyFileError, match="several coordinator keys"):
        find_coordinator_key(tmp_path, PUBLIC_SUFFIX)


@pytest.mark.parametrize(("name", "roles"), [("../east", ["site"]), ("east", []), ("east", ["owner"])])
def test_invalid_name_or_role_is_refused(tmp_path, name, roles):
    with pytest.raises(ParameterError):
        create_key(tmp_path, name, roles)


@pytest.mark.parametrize(
    "content",
    [b"", b"\xff", b'roles = ["site"]\npublic_key = "short"', b'roles = ["site"]\npublic_key = "' + b"#" * 40 + b'"'],
)
def test_invalid_file_is_named(tmp_path, content):
    (tmp_path / "east.public").write_bytes(content)
    with pytest.raises(KeyFileError, match=r"east\.public"):
        read_key(tmp_path / "east.public")


def test_keyring_follows_edits_and_ignores_invalid_files(tmp_path, monkeypatch):
    monkeypatch.setattr("streambn.protocol.keyring._REFRESH_INTERVAL", 0)
    create_key(tmp_path / "keys", "hub", ["coordinator"])
    _, path = create_key(tmp_path / "keys", "east", ["site"])
    public_key, keyring = read_key(path).public_key, Keyring(tmp_path / "keys")
    (tmp_path / "keys/broken.public").write_text("not a key")
    assert [key.roles for key in keyring.find_keys(public_key)] == [{"site"}]
    path.write_text(path.read_text().replace('"site"', '"reader"'))
    assert [key.roles for key in keyring.find_keys(public_key)] == [{"reader"}]
    shutil.rmtree(tmp_path / "keys")
    assert keyring.find_keys(public_key) == ()
