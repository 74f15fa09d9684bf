"""Runs the schedule that a seed determines."""

import logging
from unittest import mock

from streambn.coordinator import checkpoint, ticks
from streambn.coordinator.history import store
from tests.faults.cluster import Cluster
from tests.faults.context import ScheduleContext
from tests.faults.convergence import check_convergence
from tests.faults.migrations.schedule import MigratingCluster
from tests.faults.workload import Workload

CI_SEEDS = range(300)
# Every second block of 300 seeds has a half-life.
HALF_LIFE_CI_SEEDS = range(300, 400)


class ScheduleError(Exception):
    """A schedule failed. The cause is a `ViolationError`, or whatever else the production code raised."""


# Epochs end as slowly after a tick as they would among thousands of sites.
@mock.patch.object(ticks, "_BASE_SPACING", 5.0)
@mock.patch.object(checkpoint, "logger", logging.Logger("silent", logging.CRITICAL))
@mock.patch.object(store, "logger", logging.Logger("silent", logging.CRITICAL))
def run_schedule(seed, has_migrations=False):
    """Return the schedule's `ScheduleContext` after its last check."""
    context = ScheduleContext(seed)
    try:
        if has_migrations:
            cluster = MigratingCluster(context)
            cluster.run_actions()
            cluster.check_convergence()
        else:
            cluster = Cluster(context, has_half_life=seed // len(CI_SEEDS) % 2 == 1)
            Workload(cluster).run_actions()
            check_convergence(cluster)
    except Exception as error:
        raise ScheduleError(
            f"The last events before the failure:\n{context.format_log()}\n\n"
            f"Seed {seed} failed at {context.now:.3f} s with {type(error).__name__}: {error}\n"
            f"To replay it: python -m tests.faults --seeds 1 --start {seed}{' --migrations' * has_migrations}"
        ) from error
    return context
