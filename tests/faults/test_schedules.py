from collections import Counter

import pytest
from click.testing import CliRunner

from tests.faults.__main__ import run_schedules
from tests.faults.cluster import DELTA
from tests.faults.context import LOG_LENGTH
from tests.faults.mutations import MUTATIONS
from tests.faults.schedules import CI_SEEDS, HALF_LIFE_CI_SEEDS, run_schedule

# Each of these must occur in at least 5 schedules.
REQUIRED_COVERAGE = {
    "admin": ["remove", "retire"],
    "answer": [
        "bound withheld",
        "epsilon 0",
        "exact query answered",
        "exact query timed out",
        "flush without a report",
        "site listed as stale",
        "within its bound",
    ],
    "coordinator exit": ["crash after a write", "crash at another instruction", "crash before a write", "shutdown"],
    "fault": [
        "coordinator directory lost",
        "coordinator directory restored",
        "epsilon or allocation changed",
        "frame delayed",
        "frame duplicated",
        "frame lost",
        "frame reordered",
        "frame sent to an obsolete route",
        "partition down",
        "partition up",
        "partition up and down",
        "report outlived its process",
        "site directory copied",
        "site directory restored",
    ],
    "history": ["record committed", "site dropped", "site named in a record"],
    "outcome": [
        "connection reset after silence",
        "flush acknowledged",
        "lazy record write",
        "record replaced",
        "record rolled back by a crash",
        "uncommitted pipe events dropped by a crash",
    ],
    "read": ["reply received"],
    "report": ["acknowledged again", "dropped", "older than the stale timeout", "refused"],
    "site exit": [
        "close timeout",
        "crash after a write",
        "crash at another instruction",
        "crash before a write",
        "diverged",
        "name_conflict",
        "removed",
    ],
    "workload": [
        "batch appended to a file",
        "batch written to a pipe",
        "exact queries throughout the recovery",
        "routine batch under the default rule",
        "urgent batch under the default rule",
    ],
}
HALF_LIFE_COVERAGE = {
    "admin": ["remove", "retire"],
    "answer": ["bound withheld", "exact query answered", "within its bound"],
    "fault": [
        "coordinator directory lost",
        "coordinator directory restored",
        "site clock stepped",
        "wall clock stepped back",
        "wall clock stepped forward",
    ],
    "outcome": ["record replaced", "record rolled back by a crash"],
    "tick": [
        "ages checked after a delay of several half-lives",
        "missed while the coordinator was down",
        "snapshot after several ticks with levels",
        "snapshot with weights",
        "snapshot without weights",
        "update before its epoch ended",
        "weights underflowed",
    ],
}


@pytest.mark.parametrize(
    ("seeds", "coverage"),
    [(CI_SEEDS, REQUIRED_COVERAGE), (HALF_LIFE_CI_SEEDS, HALF_LIFE_COVERAGE)],
    ids=["no half-life", "half-life"],
)
def test_guarantees_hold_in_schedules_that_cover_every_fault(seeds, coverage):
    schedule_statistics = [+run_schedule(seed).statistics for seed in seeds]
    schedule_counts = Counter(kind for statistics in schedule_statistics for kind in statistics)
    kinds = [f"{category}: {name}" for category, names in coverage.items() for name in names]
    assert [kind for kind in kinds if schedule_counts[kind] < 5] == []
    assert schedule_counts["report: levels granted"] > 0.75 * len(seeds)
    totals = sum(schedule_statistics, Counter())
    assert totals["answer: outside its bound"] <= DELTA * totals["answer: within its bound"]


def test_seed_determines_the_schedule():
    first, second, other = (run_schedule(seed) for seed in (1, 1, 2))
    assert (first.format_log(), first.statistics) == (second.format_log(), second.statistics)
    assert first.format_log() != other.format_log()


def test_command_prints_statistics():
    result = CliRunner().invoke(run_schedules, ["--seeds", "2", "--start", "5"])
    assert result.exit_code == 0
    assert "report: snapshot accepted" in result.output
    assert result.output.endswith("Seeds 5 to 6 passed.\n")


def test_failure_prints_a_bounded_log_and_the_command_that_replays_it():
    with MUTATIONS["a read awaits no site"].patch_method():
        result = CliRunner().invoke(run_schedules, ["--seeds", str(len(CI_SEEDS))])
        report = result.output.partition("The last events")[2]
        replay = CliRunner().invoke(run_schedules, report.partition("python -m tests.faults")[2].split())
    assert (result.exit_code, replay.exit_code) == (1, 1)
    assert replay.output.endswith(report)
    assert 10 < len(report.splitlines()) < LOG_LENGTH + 10
