import json
import re
import subprocess
import sys

import pytest
from click.testing import CliRunner

from streambn import load_model
from streambn.answers import Answer
from streambn.cli import query


def test_network_file_is_queried_without_a_coordinator(workspace):
    assert (
        workspace.run("query", "smoke=yes", "lung=yes", "--network", "asia").stdout == "P(smoke=yes, lung=yes) = 0.05\n"
    )
    impossible = workspace.get_json("query", "lung=yes", "either=no", "--network", "asia")
    assert (impossible["probability"], impossible["log_probability"], impossible["event_count"]) == (0, None, None)
    posterior = workspace.get_json("query", "lung", "--given", "smoke=no", "--network", "asia")
    assert posterior["distribution"]["yes"] == pytest.approx(
        {"probability": 0.01, "log_probability": -4.605170, "lower": 0.01, "upper": 0.01}
        | {"credible_lower": None, "credible_upper": None}
    )


def test_every_kind_of_query_is_answered_alike_from_a_coordinator_and_from_its_export(workspace):
    workspace.run("sample", "asia", "--events", "2000", "--seed", "1", "--output", "events.csv")
    workspace.start_coordinator("asia")
    workspace.run("site", "events.csv", "--name", "east")
    workspace.run("export", "--output", "model.toml")
    model = load_model(workspace.directory / "model.toml")
    terms = ["--given-any", "asia=yes", "--given-any", "asia=no", "--likelihood", "xray=yes:0.9"]
    terms += ["--likelihood", "xray=no:0.2", "--given", "dysp=yes", "--do", "smoke=yes"]
    conditions = {"given": {"xray": {"yes": 0.9, "no": 0.2}, "dysp": "yes"}, "do": {"smoke": "yes"}}
    for source in [], ["--network", "model.toml"]:
        marginals = workspace.get_json("query", "--all", *terms, *source)
        assert list(marginals) == list(model.network.variables)
        value = marginals["lung"]["distribution"]["yes"]
        assert value["probability"] == pytest.approx(model.get_probability({"lung": "yes"}, **conditions))
        assert source or value["credible_lower"] < value["probability"] < value["credible_upper"]
        result = workspace.get_json("query", "--most-probable", "lung", "bronc", *terms, *source)
        expected = model.get_most_probable(["lung", "bronc"], **conditions)
        assert (result["assignment"], result["probability"]) == (
            expected.assignment,
            pytest.approx(expected.probability),
        )
    lines = workspace.run("query", "either", "smoke", "--given", "lung=yes", "--exact").stdout.splitlines()
    assert re.fullmatch(r"P\(either=yes \| lung=yes\) += 1 +\[0\.9\d+, 1\]", lines[0])
    assert "credible intervals assume the network's structure" in lines[4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Name a VAR"),
        (["--all", "lung"], "--all takes no VAR"),
        (["lung", "smoke=yes"], "only bare variables"),
        (["--most-probable", "smoke=yes"], "takes bare variables"),
        (["lung", "--do", "smoke"], "Expected VAR=STATE, not 'smoke'"),
        (["lung", "--likelihood", "smoke=yes"], "Expected VAR=STATE:WEIGHT"),
        (["lung", "--likelihood", "smoke=yes:1", "--likelihood", "smoke=yes:2"], "twice"),
        (["lung", "--given", "smoke=yes", "--given-any", "smoke=no"], "only one of"),
    ],
)
def test_contradictory_options_are_usage_errors(arguments, message):
    result = CliRunner().invoke(query.run_query, [*arguments, "--network", "asia"])
    assert (result.exit_code, message in result.output) == (2, True)


def test_names_and_states_may_contain_equals_signs(workspace):
    (workspace.directory / "network.toml").write_text(
        '[variables."age>=65"]\nstates = ["no", "yes"]\ncpd = [0.75, 0.25]\n'
        '[variables.income]\nstates = ["<=50K", ">50K"]\nparents = ["age>=65"]\ncpd = [[0.5, 0.5], [0.8, 0.2]]\n'
    )
    joint = workspace.get_json("query", "age>=65=yes", "income=<=50K", "--network", "network.toml")
    assert joint["probability"] == pytest.approx(0.2)
    workspace.start_coordinator("network.toml")
    assert workspace.get_json("query", "AGE>=65", "--given", "income=<=50K")["variable"] == "age>=65"


def test_probability_below_the_float_range_is_printed(workspace, shared_directory):
    case_directory = shared_directory / "cases" / "posterior-underflow"
    evidence = json.loads((case_directory / "case.json").read_text())["checks"][0]["evidence"]
    terms = [f"{variable}={state}" for variable, state in evidence.items()]
    assert "= 3.2e-360" in workspace.run("query", *terms, "--network", case_directory / "network.bif").stdout


@pytest.mark.parametrize("epsilon", [0.0, 0.2, None])
def test_text_output_gives_the_total_weight_under_a_half_life(monkeypatch, epsilon):
    answer = Answer(
        0.5,
        -0.7,
        0.4,
        0.6,
        0.3,
        0.7,
        epsilon=epsilon,
        delta=0.02,
        event_count=4000,
        support_count=12.0,
        stale_sites=[],
        awaited_sites=["east"] * (epsilon is None),
        weighted_event_count=24.0,
    )
    monkeypatch.setattr(query, "call_coordinator", lambda *arguments, **options: answer)
    output = CliRunner().invoke(query.run_query, ["a=x", "--given", "b=y"], catch_exceptions=False).stdout
    assert "4,000 events weighted by age (total weight 24.0)" in output
    assert "About 12 weighted events match the evidence" in output


def test_client_commands_import_no_numerical_library():
    code = "import sys, streambn.cli.main, streambn.cli.query, streambn.cli.status; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "zmq" in modules
    assert not {"numpy", "pyarrow", "rich"} & set(modules)
