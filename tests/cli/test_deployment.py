"""A coordinator, sites and clients as separate processes."""

import json
import math
import signal
import subprocess

import numpy as np
import pandas as pd
import pytest

from streambn import load_model
from tests.processes import TIMEOUT, wait_until


def test_closed_sites_give_the_maximum_likelihood_estimate_of_pgmpy(workspace):
    from pgmpy.inference import VariableElimination
    from pgmpy.models import DiscreteBayesianNetwork

    workspace.start_coordinator("asia")
    workspace.run("sample", "asia", "--events", 30_000, "--seed", 1, "--output", "east.csv")
    workspace.run("sample", "asia", "--events", 20_000, "--seed", 2, "--output", "west.jsonl")
    sites = [workspace.start("site", name, "--name", name[:4]) for name in ("east.csv", "west.jsonl")]
    assert [site.wait(TIMEOUT) for site in sites] == [0, 0]
    workspace.run("export", "--output", "live.bif")
    workspace.run("fit", "asia", "east.csv", "west.jsonl", "--output", "fitted.toml")

    exported = load_model(workspace.directory / "live.bif")
    assert exported.cpds.tolist() == load_model(workspace.directory / "fitted.toml").cpds.tolist()
    frames = pd.read_csv(workspace.directory / "east.csv"), pd.read_json(workspace.directory / "west.jsonl", lines=True)
    reference = DiscreteBayesianNetwork(exported.to_pgmpy().edges).fit(pd.concat(frames, ignore_index=True))
    for cpd in exported.to_pgmpy().get_cpds():
        assert cpd.to_factor().__eq__(reference.get_cpds(cpd.variable).to_factor(), atol=1e-12)

    expected = VariableElimination(reference).query(["lung"], {"xray": "yes", "smoke": "no"}, show_progress=False)
    evidence = "--given", "xray=yes", "--given", "SMOKE=No"
    answer, posterior = (
        workspace.get_json("query", "lung=yes", *evidence),
        workspace.get_json("query", "lung", *evidence),
    )
    assert answer["probability"] == pytest.approx(expected.get_value(lung="yes"), rel=1e-9)
    assert answer["log_probability"] == pytest.approx(math.log(answer["probability"]))
    assert posterior["distribution"]["no"]["probability"] == pytest.approx(expected.get_value(lung="no"), rel=1e-9)
    assert (answer["event_count"], answer["epsilon"], answer["stale_sites"]) == (50_000, 0, [])

    status = workspace.get_json("status")
    assert [(site["name"], site["state"], site["event_count"]) for site in status["sites"]] == [
        ("east", "closed", 30_000),
        ("west", "closed", 20_000),
    ]
    assert min(status["updates_up"], status["bytes_up"], status["bytes_down"]) > 0
    assert "50,000 events from 2 sites" in workspace.run("status").stdout


def test_munin_runs_through_every_command(workspace):
    workspace.start_coordinator("munin")
    workspace.run("sample", "munin", "--events", 2000, "--seed", 1, "--output", "events.csv")
    workspace.run("site", "events.csv", "--name", "east")
    workspace.run("export", "--exact", "--output", "live.bif")
    workspace.run("fit", "munin", "events.csv", "--output", "fitted.bif")
    assert (workspace.directory / "live.bif").read_text() == (workspace.directory / "fitted.bif").read_text()
    query = "query", "R_LNLW_MEDD2_DISP_WD=NO", "--given", "DIFFN_SEV=MILD"
    expected = workspace.get_json(*query, "--network", "fitted.bif")["probability"]
    assert workspace.get_json(*query)["probability"] == pytest.approx(expected)
    assert len(workspace.get_json("status")["variables"]) == 1041
    assert workspace.get_json("simulate", "munin", "--events", 2000, "--sites", 2)["max_log_error"] <= 0.1


def test_each_line_of_a_slow_pipe_is_counted_while_the_pipe_is_open(workspace, coin_coordinator):
    site = workspace.start("site", "-", "--name", "east", stdin=subprocess.PIPE, bufsize=0)
    site.stdin.write(b"coin\n")
    for event_count, line in enumerate([b"heads\n", b"tails\n", b"heads\n"], 1):
        site.stdin.write(line)
        workspace.wait_for_event_count(event_count)
    site.stdin.close()
    assert site.wait(TIMEOUT) == 0
    text = workspace.run("query", "coin=heads").stdout
    assert "P(coin=heads) = 0.666667" in text
    assert "few events" in text


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_followed_file_has_bounds_until_a_signal_closes_the_site(workspace, coin_coordinator, signal_number):
    path = workspace.directory / "events.jsonl"
    path.write_text('{"coin": "heads"}\n' * 30_000 + '{"coin": "tails"}\n' * 10_000)
    site = workspace.start("site", path, "--name", "east", "--follow")
    workspace.wait_for_event_count(40_000)
    with path.open("a") as file:
        file.write('{"coin": "heads"}\n{"coin": "tails"}\n')
    workspace.wait_for_event_count(40_002)

    answer = workspace.get_json("query", "coin=heads")
    assert (answer["epsilon"], answer["delta"]) == (0.1, 0.01)
    assert answer["lower"] < 30_001 / 40_002 < answer["upper"]
    assert "within the tracking bounds" in workspace.run("query", "coin").stdout
    exact_answer = workspace.get_json("query", "coin=heads", "--exact")
    assert (exact_answer["probability"], exact_answer["epsilon"]) == (pytest.approx(30_001 / 40_002, rel=1e-12), 0)

    for process in (site, coin_coordinator):
        process.send_signal(signal_number)
        assert process.wait(TIMEOUT) == 0
        assert "Traceback" not in process.log_path.read_text()
    assert "Site 'east' closed with 40,002 events" in coin_coordinator.log_path.read_text()


def test_site_rejects_bad_rows_counts_the_rest_and_exits_1(workspace, coin_coordinator):
    (workspace.directory / "events.csv").write_text("id,coin\n1,heads\n2,haeds\n3,\n4,tails,5\n6,tails\n")
    result = workspace.run("site", "events.csv", "--name", "east", expected_status=1)
    assert "events.csv, line 3" in result.stderr
    assert "Did you mean 'heads'?" in result.stderr
    rejected_lines = (workspace.directory / ".streambn/sites/east/rejected.jsonl").read_text().splitlines()
    assert [(row["line"], row["record"]) for row in map(json.loads, rejected_lines)] == [
        (3, "2,haeds"),
        (5, "4,tails,5"),
    ]
    status = workspace.get_json("status")
    assert (status["event_count"], status["rejected_count"], status["sites"][0]["rejected_count"]) == (3, 2, 2)
    assert status["variables"] == [
        {
            "name": "coin",
            "skipped_share": pytest.approx(1 / 3),
            "empty_row_share": 0,
            "counted_since": None,
            "imputed_share": 0,
        }
    ]


def test_open_site_restores_its_counts_at_a_new_coordinator(workspace, coin_coordinator):
    site = workspace.start("site", "-", "--name", "east", stdin=subprocess.PIPE, bufsize=0)
    site.stdin.write(b"coin\nheads\n")
    workspace.wait_for_event_count(1)
    coin_coordinator.kill()
    coin_coordinator.wait()
    site.stdin.write(b"tails\n")
    workspace.start_coordinator("coin.toml", "--state-dir", "other", bind=workspace.endpoint)
    workspace.wait_for_event_count(2)
    assert site.poll() is None


def test_priors_apply_at_the_coordinator(workspace):
    coordinator = workspace.start_coordinator("asia", "--prior", "auto", "--prior-events", 99)
    probability = workspace.get_json("query", "asia=yes")["probability"]
    np.testing.assert_allclose(probability, (0.5 + 99 * 0.01) / 100)
    assert "not used" not in coordinator.log_path.read_text()
    coordinator = workspace.start_coordinator("asia", "--state-dir", "other")
    wait_until(lambda: "CPDs are not used" in coordinator.log_path.read_text())
