from collections import Counter
from unittest import mock

import pytest

from streambn.coordinator.migration import records
from tests.faults.migrations import sites
from tests.faults.schedules import ScheduleError, run_schedule

SEEDS = range(60)
REQUIRED_COVERAGE = [
    "coordinator exit: crash after the commit of a migration",
    "coordinator exit: crash before the commit of a migration",
    "coordinator: started on an earlier version",
    "history: converted",
    "migration: during an exact read",
    "record: inherited an error",
    "site: batch in flight during its migration",
    "site: converted through several migrations",
]


def test_migrations_lose_and_double_nothing():
    schedule_counts = Counter(kind for seed in SEEDS for kind in +run_schedule(seed, has_migrations=True).statistics)
    assert [kind for kind in REQUIRED_COVERAGE if schedule_counts[kind] < 3] == []


@pytest.mark.parametrize(
    "mutation",
    [
        mock.patch.object(sites, "convert_batch", lambda batch, migrations: batch),
        mock.patch.object(records, "TrackingError", return_value=None),
    ],
    ids=["batch in flight is not converted", "converted record claims to be exact"],
)
def test_schedules_detect_a_wrong_conversion(mutation):
    with mutation, pytest.raises(ScheduleError):
        list(map(run_schedule, SEEDS, len(SEEDS) * [True]))
