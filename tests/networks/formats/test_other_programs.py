"""Exchange of files with pgmpy, pyAgrum and R's bnlearn, in both directions."""

import shutil
import subprocess

import numpy as np
import pyagrum
import pytest
from pgmpy import readwrite

from streambn.networks.formats.files import read_network_file, write_network_file
from streambn.networks.network import Network
from streambn.networks.pgmpy_adapter import convert_from_pgmpy, convert_to_pgmpy
from streambn.networks.states import StateMatcher
from tests.networks.check_pgmpy_networks import check_network, get_pgmpy_paths
from tests.networks.formats.samples import assert_same_probabilities, get_table
from tests.networks.generators import create_random_cpds
from tests.processes import TIMEOUT

PGMPY_FORMATS = {".bif": "BIF", ".xmlbif": "XMLBIF", ".net": "NET", ".xdsl": "XDSL"}
STATES = {"c": ["u", "v"], "a": ["x", "y"], "b": ["p", "q", "r"], "d": ["s", "t"]}
UNUSUAL_STATES = {
    "wait time": ["[0,5)", "5 or more"],
    "data": ['"é"', "a//b"],
    "last node": ["1", "2", "50%"],
    "x-ray": ["<&>", "a\n"],
}


def create_model(states, parent_count=3):
    child, *parents = states
    network = Network(states, {child: parents[:parent_count]})
    cpds = create_random_cpds(network, np.random.default_rng(0))
    cpds[:2] = [1e-7, 1 - 1e-7]
    return network, cpds


def get_pyagrum_table(reference, name, parents):
    table = reference.cpt(name)
    return np.transpose(table.tolist()).transpose([table.names.index(member) for member in (*parents, name)])


def assert_same_entries(tables, cpds, tolerance):
    np.testing.assert_allclose(np.sort(np.concatenate(tables, axis=None)), np.sort(cpds), tolerance)


@pytest.mark.parametrize("name", ["asia", "child"])
def test_network_that_pgmpy_ships(tmp_path, name):
    check_network(get_pgmpy_paths()[name], tmp_path)


@pytest.mark.parametrize("extension", PGMPY_FORMATS)
def test_pgmpy_exchanges_files(tmp_path, extension):
    model, path = create_model(STATES), tmp_path / f"m{extension}"
    write_network_file(path, *model)
    reference = getattr(readwrite, f"{PGMPY_FORMATS[extension]}Reader")(str(path)).get_model()
    assert_same_probabilities(convert_from_pgmpy(reference), model, tolerance=0)
    getattr(readwrite, f"{PGMPY_FORMATS[extension]}Writer")(convert_to_pgmpy(*model)).write(str(path))
    assert_same_probabilities(read_network_file(path), model, tolerance=1e-6)


# pyAgrum reads XDSL and UAI tables with their parents reversed, so only one parent can be compared.
@pytest.mark.parametrize(
    ("extension", "parent_count"), [(".bif", 3), (".bifxml", 3), (".net", 3), (".xdsl", 1), (".uai", 1)]
)
def test_pyagrum_reads_written_file(tmp_path, extension, parent_count):
    (network, cpds), path = create_model(STATES, parent_count), tmp_path / f"m{extension}"
    write_network_file(path, network, cpds)
    reference = pyagrum.loadBN(str(path))
    names = {name: str(index) if extension == ".uai" else name for index, name in enumerate(network.variables)}
    for name, parents in network.parents.items():
        table = get_pyagrum_table(reference, names[name], map(names.get, parents))
        np.testing.assert_allclose(table, get_table(network, cpds, name, parents), rtol=1e-6)


@pytest.mark.parametrize("extension", [".bif", ".bifxml", ".net", ".xdsl", ".uai"])
def test_file_from_pyagrum_is_read(tmp_path, caplog, extension):
    reference = pyagrum.fastBN("var_0[2]->var_1[2]<-var_2[3];var_3[2]->var_1")
    pyagrum.saveBN(reference, str(tmp_path / f"m{extension}"))
    network, cpds = read_network_file(tmp_path / f"m{extension}")
    parents = ["var_0", "var_2", "var_3"]
    expected_table = get_pyagrum_table(reference, "var_1", parents)
    np.testing.assert_allclose(get_table(network, cpds, "var_1", parents), expected_table, atol=1e-5)
    assert ("from pyAgrum" in caplog.text) == (extension in (".xdsl", ".uai"))


@pytest.mark.parametrize("extension", [".bifxml", ".net", ".xdsl"])
def test_unusual_names_leave_file_readable(tmp_path, extension):
    (network, cpds), path = create_model(UNUSUAL_STATES), tmp_path / f"m{extension}"
    write_network_file(path, network, cpds)
    pgmpy_model = getattr(readwrite, f"{PGMPY_FORMATS.get(extension, 'XMLBIF')}Reader")(str(path)).get_model()
    assert_same_entries([cpd.values for cpd in pgmpy_model.get_cpds()], cpds, 0)
    reference = pyagrum.loadBN(str(path))
    assert_same_entries([reference.cpt(node).tolist() for node in reference.nodes()], cpds, 1e-6)


@pytest.mark.parametrize("extension", [".bifxml", ".net", ".xdsl"])
@pytest.mark.parametrize("is_empirical", [False, True])
def test_numbers_fall_into_the_same_bins_as_in_pyagrum(tmp_path, extension, is_empirical):
    variable, reference = pyagrum.DiscretizedVariable("size", "", [-10, 0, 10.5, 3e7]), pyagrum.BayesNet()
    variable.setEmpirical(is_empirical)
    reference.add(variable)
    reference.generateCPTs()
    pyagrum.saveBN(reference, str(tmp_path / f"m{extension}"))
    matcher = StateMatcher("size", read_network_file(tmp_path / f"m{extension}")[0].states["size"])
    tokens = ["-10", "-0.5", "0", "10.5", "30000000", *["-99", "1e9"] * is_empirical]
    assert list(map(matcher.match_token, tokens)) == list(map(variable.index, tokens))


BNLEARN_STATES = {
    "home city": ["New York", "it's <= 5% a|b & c/d"],
    "Sepal.Length": ["(-inf,-0.5)", "[-0.5,10)", "[10,inf)"],
    "notes": ['"a";{b}', "a//b", "type discrete", "variable notes"],
    "x-ray": ["1", " 2", "http://x"],
}


def test_bif_has_spaces_unquoted_and_aliases_for_delimiters(tmp_path):
    (network, cpds), path = create_model(BNLEARN_STATES), tmp_path / "m.bif"
    write_network_file(path, network, cpds)
    reference = readwrite.BIFReader(str(path)).get_model()
    assert reference.states["home_city"] == BNLEARN_STATES["home city"]
    assert reference.states["Sepal_Length"] == ["_-inf_-0.5_", "_-0.5_10_", "_10_inf_"]
    assert_same_entries([cpd.values for cpd in reference.get_cpds()], cpds, 0)


@pytest.mark.parametrize("extension", ["bif", "net"])
def test_bnlearn_exchanges_files(tmp_path, extension):
    if not shutil.which("Rscript") or subprocess.call(["Rscript", "-e", "library(bnlearn)"], timeout=TIMEOUT):
        pytest.skip("R's bnlearn is not installed.")
    network, cpds = create_model(BNLEARN_STATES)
    write_network_file(tmp_path / f"m.{extension}", network, cpds)
    script = (
        f'options(warn=2); model = bnlearn::read.{extension}("m.{extension}"); bnlearn::write.bif("r.bif", model); '
        "writeLines(rownames(model$home_city$prob))"
    )
    output = subprocess.check_output(["Rscript", "-e", script], cwd=tmp_path, text=True, timeout=TIMEOUT)
    restored_network, restored_cpds = read_network_file(tmp_path / "r.bif")
    assert restored_network.parent_indices == network.parent_indices
    np.testing.assert_allclose(restored_cpds, cpds, rtol=1e-5)
    expected_states = BNLEARN_STATES["home city"] if extension == "bif" else ["New_York", "it's_<=_5_a|b_&_c/d"]
    assert output.splitlines() == expected_states
