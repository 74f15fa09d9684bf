import time

import pytest

from tests.events.em.examples import RAIN_NETWORK, sample_rain_codes

NETWORK_TEXT = """
[variables.rain]
states = ["no", "yes"]
[variables.traffic]
states = ["light", "heavy"]
parents = ["rain"]
"""
CODES = sample_rain_codes(60_000)
HEAVY_SHARE, MISSING_SHARE = CODES[:, 1].mean(), (CODES[:, 0] < 0).mean()
SKIPPING_HEAVY_SHARE = CODES[CODES[:, 0] >= 0, 1].mean()


def format_rows(codes):
    rain_states, traffic_states = [*RAIN_NETWORK.states["rain"], ""], RAIN_NETWORK.states["traffic"]
    return "".join(f"{rain_states[rain]},{traffic_states[traffic]}\n" for rain, traffic in codes.tolist())


@pytest.fixture
def rain_workspace(workspace):
    (workspace.directory / "rain.toml").write_text(NETWORK_TEXT)
    (workspace.directory / "events.csv").write_text("rain,traffic\n" + format_rows(CODES))
    return workspace


def check_coordinator(workspace, incomplete="em"):
    status = workspace.get_json("status")
    assert status["event_count"] == len(CODES)
    shares, heavy_share = (
        ([0, MISSING_SHARE], HEAVY_SHARE) if incomplete == "em" else ([MISSING_SHARE, 0], SKIPPING_HEAVY_SHARE)
    )
    for variable in status["variables"]:
        assert [variable["skipped_share"], variable["imputed_share"]] == pytest.approx(shares)
    assert workspace.get_json("query", "traffic=heavy")["probability"] == pytest.approx(heavy_share, abs=0.001)


@pytest.mark.system
@pytest.mark.parametrize("incomplete", ["em", "skip"])
@pytest.mark.parametrize("command", ["site", "backfill"])
def test_sites_and_backfills_count_each_incomplete_event_once(rain_workspace, command, incomplete):
    rain_workspace.start_coordinator("rain.toml")
    options = [] if incomplete == "em" else ["--incomplete", incomplete]
    options += ["--workers", "1"] if command == "backfill" else []
    for _ in range(2):
        rain_workspace.run(command, "events.csv", "--name", "east", *options)
    check_coordinator(rain_workspace, incomplete)


@pytest.mark.parametrize(
    ("options", "heavy_share"), [([], HEAVY_SHARE), (["--incomplete", "skip"], SKIPPING_HEAVY_SHARE)]
)
def test_fit_imputes_by_default(rain_workspace, options, heavy_share):
    rain_workspace.run("fit", "rain.toml", "events.csv", "--output", "rain.bif", *options)
    answer = rain_workspace.get_json("query", "traffic=heavy", "--network", "rain.bif")
    assert answer["probability"] == pytest.approx(heavy_share, abs=0.001)


@pytest.mark.system
def test_a_killed_site_counts_each_incomplete_event_once(rain_workspace):
    rain_workspace.start_coordinator("rain.toml")
    path = rain_workspace.directory / "events.csv"
    path.write_text("rain,traffic\n")
    for start in range(0, len(CODES), 20_000):
        site = rain_workspace.start("site", "events.csv", "--name", "east", "--follow")
        with path.open("a") as file:
            print(format_rows(CODES[start : start + 1000]), end="", file=file, flush=True)
            rain_workspace.wait_for_event_count(start + 1000)
            file.write(format_rows(CODES[start + 1000 : start + 20_000]))
        time.sleep(start / 200_000)
        site.kill()
        site.wait()
    rain_workspace.run("site", "events.csv", "--name", "east")
    check_coordinator(rain_workspace)
