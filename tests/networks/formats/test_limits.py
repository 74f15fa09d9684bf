"""Small files past each limit. `tests.networks.check_network_limits` covers files of the largest size."""

import pytest

from streambn.errors import LimitError
from streambn.limits import MAX_CELLS, MAX_VARIABLES
from streambn.networks.formats.files import select_format
from streambn.networks.formats.quotas import MAX_ITEMS, MAX_TOKEN_BYTES
from streambn.networks.formats.toml_limits import check_toml_limits
from tests.networks.check_network_limits import create_wide_family, format_structure
from tests.networks.formats.samples import EXTENSIONS


def read_text(extension, text):
    return select_format(f"m{extension}").load_reader()(text.encode())


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_too_many_variables(extension):
    with pytest.raises(LimitError, match=r"number of variables .*10,000"):
        read_text(extension, format_structure(extension, [[]] * (MAX_VARIABLES + 1)))


@pytest.mark.parametrize("parent_count", [21, 200])
@pytest.mark.parametrize("extension", EXTENSIONS)
def test_small_file_declares_too_many_cells(extension, parent_count):
    with pytest.raises(LimitError, match=r"number of cells .*4,194,304"):
        read_text(extension, format_structure(extension, create_wide_family(parent_count)))


def test_toml_at_the_cell_limit_is_not_refused_for_its_comments_or_labels():
    rows = b"    [0.5, 0.5,],\n" * (MAX_CELLS // 2)
    check_toml_limits(b'[variables.a]\nstates = ["[0,1)", "[1,2]"]\ncpd = [  # b = 1, c = [2]\n' + rows + b"]\n")


def test_default_row_fills_table_within_limit():
    network, cpds = read_text(".bif", format_structure(".bif", create_wide_family(18)))
    assert network.cell_count == 2**19 + 36
    assert (cpds == 0.5).all()


@pytest.mark.parametrize(
    ("extension", "prefix", "fragment", "count", "suffix", "message"),
    [
        (".bif", "variable a { type discrete [", "9", 12, "] { x }; }", "number of cells"),
        (".uai", "BAYES 1 ", "9", 12, "", "number of cells"),
        (".net", "potential (a) { data = ", "0 ", MAX_CELLS + 1, "", "number of cells"),
        (".toml", "\ncpd = [", "[0.5, 0.5],\n", MAX_CELLS // 2, "[1]]", "number of cells"),
        (".toml", "states = [", '"x", ', MAX_CELLS, "'x']", "number of cells"),
        (".toml", "states = [", "7, ", MAX_CELLS, "7]", "number of cells"),
        (".toml", "", "[[a]]\n", MAX_ITEMS, "", "number of keys"),
        (".xmlbif", "<BIF>", "<OUTCOME/>", MAX_CELLS + 1, "", "number of cells"),
        (".toml", "a = ", "[", 1000, "", "nesting depth"),
        (".toml", "", "a.", 1000, "a = 1", "nesting depth"),
        (".toml", "[", "a.", 1000, "a]", "nesting depth"),
        (".net", "potential (a) { data = ", "( ", 1000, "", "nesting depth"),
        (".xmlbif", "<BIF>", "<a>", 1000, "", "nesting depth"),
        (".xdsl", "<smile>", "<submodel>", 1000, "", "nesting depth"),
        (".xmlbif", "<!DOCTYPE BIF [", "<!ATTLIST a b CDATA #IMPLIED>", 1000, "", "attributes in the DTD"),
        (".bif", "", "network{}", 10 * MAX_VARIABLES, "", "number of blocks"),
        (".bif", "variable ", "x", 2 * MAX_TOKEN_BYTES, "{", "1,048,576 bytes"),
        (".toml", 'a = "', "x", 3 * MAX_TOKEN_BYTES, '"', "1,048,576 bytes"),
        (".xmlbif", "<BIF><!--", "x", 2 * MAX_TOKEN_BYTES, "-->", "1,048,576 bytes"),
        (".uai", "BAYES 1 1 1 1 0 ", "1", 2 * MAX_TOKEN_BYTES, "", "1,048,576 bytes"),
    ],
)
def test_repeated_syntax_is_refused(extension, prefix, fragment, count, suffix, message):
    with pytest.raises(LimitError, match=message):
        read_text(extension, prefix + fragment * count + suffix)
