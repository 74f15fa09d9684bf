"""State directories written in every released format must open, whole."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from streambn.coordinator.checkpoint import CoordinatorStore
from streambn.model import load_network
from streambn.storage import FORMAT_VERSION

# What site `east` has counted, besides 20 Kafka messages with rain = yes and traffic = light.
EVENTS = "rain,traffic\n" + "no,light\n" * 400 + "no,heavy\n" * 100 + "yes,heavy\n" * 90 + "maybe,light\n"
EVENTS += "yes,gridlock\n" * 10


@pytest.fixture(params=range(1, FORMAT_VERSION + 1))
def restored(workspace, request):
    shutil.copytree(Path(__file__).parent / f"stored/format-{request.param}", workspace.directory, dirs_exist_ok=True)
    workspace.format_version = request.param
    return workspace


def test_coordinator_directory_opens(restored):
    store = CoordinatorStore(restored.directory / "coordinator", load_network(restored.directory / "network.toml"))
    owners = [record.name for record in store.read_records() for claim in record.claims if not claim.fingerprint]
    assert owners == ["east"]
    assert len(store.read_removed_incarnations()) == 1
    store.close()

    restored.start_coordinator("network.toml", "--state-dir", "coordinator")
    sites = restored.get_json("status")["sites"]
    assert [(site["name"], site["state"], site["event_count"], site["rejected_count"]) for site in sites] == [
        ("east", "closed", 620, 1),
        ("old", "retired", 1001, 0),
        ("west", "stale", 1001, 0),
    ]
    # The value depends on the stored levels and on the dithers of the stored seeds.
    assert restored.get_json("query", "rain=yes")["probability"] == pytest.approx(120 / 2679, rel=1e-12)


@pytest.mark.parametrize("coordinator_directory", ["coordinator", "new"])
def test_site_directory_opens_and_resumes(restored, coordinator_directory):
    (restored.directory / "events.csv").write_text(EVENTS + "yes,heavy\n")
    restored.start_coordinator("network.toml", "--state-dir", coordinator_directory)
    # Format 2 stores the file's inode, which shows that the file here is a copy of the counted one.
    options = ["--duplicates", "skip"] * (restored.format_version > 1)
    output = restored.run("site", "events.csv", "--name", "east", "--state-dir", "site", *options).stdout
    assert "1 new event, 621 in total" in output
    answer = restored.get_json("query", "traffic=other", "--given", "rain=yes")
    assert answer["probability"] == pytest.approx(10 / 121)
    assert "maybe" in (restored.directory / "site/rejected.jsonl").read_text()
    with closing(sqlite3.connect(restored.directory / "site/state.sqlite")) as connection:
        assert connection.execute("PRAGMA user_version").fetchone() == (FORMAT_VERSION,)
