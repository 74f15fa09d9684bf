import json
import subprocess
import sys

import pytest
from click.testing import CliRunner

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
    )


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
    answer = Answer(0.5, -0.7, 0.4, 0.6, epsilon, 0.02, 4000, 12.0, [], ["east"], weighted_event_count=24.0)
    monkeypatch.setattr(query, "call_coordinator", lambda *arguments, **options: answer)
    output = CliRunner().invoke(query.run_query, ["a=x", "--given", "b=y"], catch_exceptions=False).stdout
    assert "4,000 events weighted by age (total weight 24.0)" in output
    assert "About 12 weighted events match the evidence" in output


def test_client_commands_import_no_numerical_library():
    code = "import sys, streambn.cli.main, streambn.cli.query, streambn.cli.status; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "zmq" in modules
    assert not {"numpy", "pyarrow", "rich"} & set(modules)
