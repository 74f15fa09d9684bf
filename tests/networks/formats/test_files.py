import gzip
import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from streambn.errors import LimitError, NetworkError
from streambn.networks.formats import files
from streambn.networks.formats.files import check_network_output_path, read_network_file, write_network_file
from streambn.networks.network import Network
from streambn.networks.variable_settings import VariableSettings
from tests.networks.formats.samples import EXTENSIONS, WEATHER
from tests.networks.generators import create_random_cpds

SYNTAX_FRAGMENTS = [
    *'"\\/*;,|(){}[]: \n\r0<&%#=_\0\uffff',
    "//",
    "/*",
    "]]>",
    "property",
    "table",
    "default",
    "variable",
    "node",
    "x",
    "var_1",
]
NAMES = (st.text(min_size=1) | st.lists(st.sampled_from(SYNTAX_FRAGMENTS), max_size=3).map("".join)).filter(str.strip)


@pytest.mark.parametrize(
    ("name", "variable_count"),
    [("cancer", 5), ("Asia", 8), ("ALARM", 37), ("hepar2", 70), ("link", 724), ("munin", 1041)],
)
def test_bundled_network_loads(name, variable_count):
    network, cpds = read_network_file(name)
    assert (network.variable_count, len(cpds)) == (variable_count, network.cell_count)


@pytest.mark.parametrize(
    "file_name", [*(f"m{extension}" for extension in EXTENSIONS), "m.BIF.GZ", "m.xml.gz", "m.bifxml"]
)
def test_round_trip_is_exact(tmp_path, file_name):
    network, cpds = read_network_file("hepar2")
    write_network_file(tmp_path / file_name, network, cpds)
    restored_network, restored_cpds = read_network_file(tmp_path / file_name)
    assert restored_network == network
    assert (restored_cpds == cpds).all()
    assert [path.name for path in tmp_path.iterdir()] == [file_name]


@pytest.mark.parametrize("extension", [".bif", ".toml", ".xmlbif", ".net"])
def test_structure_survives_round_trip(tmp_path, extension):
    write_network_file(tmp_path / f"m{extension}", WEATHER, None)
    assert read_network_file(tmp_path / f"m{extension}") == (WEATHER, None)


@pytest.mark.parametrize("extension", [".xdsl", ".uai"])
def test_format_that_needs_cpds_refuses_structure(tmp_path, extension):
    with pytest.raises(NetworkError, match="cannot hold a structure without CPDs"):
        write_network_file(tmp_path / f"m{extension}", WEATHER, None)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_settings_survive_round_trip(tmp_path, extension):
    settings = {
        "rain": VariableSettings(other="(other)", missing="@other", column='a.b, "c":%'),
        "hour": VariableSettings(extract="hour", timezone="America/New_York"),
    }
    network = Network({"rain": ["(other)", "@other"], "hour": ["0"]}, settings=settings)
    write_network_file(tmp_path / f"m{extension}", network, np.array([0.5, 0.5, 1]))
    assert read_network_file(tmp_path / f"m{extension}")[0].settings == settings


def test_only_format_in_use_is_imported():
    code = "import sys, streambn; streambn.load_model('asia'); print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "formats.bif_reader" in modules
    assert not re.search(r"formats\.(bif_writer|toml|xml|net|xdsl|uai)", modules)


@pytest.mark.parametrize("file_name", [f"m{extension}" for extension in EXTENSIONS])
@given(names=st.lists(NAMES, min_size=3, max_size=3, unique=True))
def test_any_names_survive_round_trip(tmp_path_factory, file_name, names):
    network = Network(dict.fromkeys(names, names), {names[0]: names[1:], names[1]: names[2:]})
    cpds = create_random_cpds(network, np.random.default_rng(0))
    path = tmp_path_factory.getbasetemp() / file_name
    write_network_file(path, network, cpds)
    restored_network, restored_cpds = read_network_file(path)
    assert restored_network == network
    assert (restored_cpds == cpds).all()


def test_byte_order_mark_is_accepted(tmp_path):
    (tmp_path / "m.toml").write_text('[variables."é"]\nstates = ["x"]', encoding="utf-8-sig")
    assert read_network_file(tmp_path / "m.toml")[0].variables == ("é",)


@pytest.mark.parametrize(
    ("file_name", "data", "message"),
    [
        ("m.bif", b"\n\n\xe9", r"m\.bif: line 3: .*UTF-8"),
        ("m.bif", b"\ntext", r"m\.bif: line 2: Expected"),
        ("m.txt", b"", r"\.bif, \.toml, .*\.uai"),
        ("m.bif.gz", b"text", r"Cannot read .*m\.bif\.gz"),
        ("m.bif.gz", gzip.compress(b"text" * 99, mtime=0)[:-12], r"Cannot read .*m\.bif\.gz"),
    ],
)
def test_unreadable_file_is_named(tmp_path, file_name, data, message):
    (tmp_path / file_name).write_bytes(data)
    with pytest.raises(NetworkError, match=message):
        read_network_file(tmp_path / file_name)


@pytest.mark.parametrize("name", ["alram", "alarm.bif"])
def test_absent_file_suggests_bundled_name(name):
    with pytest.raises(NetworkError, match="Did you mean 'alarm'"):
        read_network_file(name)


def test_size_limit_applies_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_NETWORK_FILE_BYTES", 1000)
    (tmp_path / "m.bif.gz").write_bytes(gzip.compress(b" " * 1001))
    with pytest.raises(LimitError, match="1,000 bytes"):
        read_network_file(tmp_path / "m.bif.gz")
    with pytest.raises(LimitError, match="limit of 1,000"):
        write_network_file(tmp_path / "m.bif.gz", *read_network_file("alarm"))


@pytest.mark.parametrize(
    ("file_name", "message"),
    [("m.txt", "no network format"), ("absent/m.bif", "does not exist"), ("directory.bif", "is a directory")],
)
def test_invalid_output_path_is_rejected(tmp_path, file_name, message):
    (tmp_path / "directory.bif").mkdir()
    with pytest.raises(NetworkError, match=message):
        check_network_output_path(tmp_path / file_name)
    with pytest.raises(NetworkError, match=message):
        write_network_file(tmp_path / file_name, *read_network_file("asia"))


def test_replacement_keeps_link_and_permissions(tmp_path):
    target, link = tmp_path / "target.bif", tmp_path / "link.bif"
    target.touch(mode=0o600)
    link.symlink_to(target)
    write_network_file(link, *read_network_file("asia"))
    assert link.is_symlink()
    assert target.stat().st_mode & 0o777 == 0o600
    assert read_network_file(target)[0].variable_count == 8
