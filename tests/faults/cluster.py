"""A coordinator and its sites on the fake network."""

import dataclasses
import functools

from streambn.coordinator.settings import Settings
from tests.faults.context import require
from tests.faults.coordinator_process import CoordinatorProcess
from tests.faults.decay import HALF_LIVES, TickClock
from tests.faults.disks import FakeDisk
from tests.faults.hosts import SiteHost
from tests.faults.ledger import Ledger
from tests.faults.network import FakeNetwork
from tests.faults.rates import Rates
from tests.faults.streams import NETWORK

DELTA = 0.05
# Allocation and epsilon. The large budgets of the first make levels frequent.
_PARAMETERS = [*4 * [("tight", 1.0)], ("tight", 0.2), ("uniform", 1.0), ("baseline", 0.5), ("exact", 1.0)]
_MAX_RESTART_DELAYS = [0.1, 2, 2, 10, 40]


@functools.cache
def _create_settings(allocation, epsilon, half_life):
    settings = Settings(NETWORK, allocation, epsilon, DELTA, half_life=half_life)
    if (allocation, epsilon, half_life) == ("tight", 1.0, None):
        # `tight` has budgets per row only on larger networks.
        settings.budgets = dataclasses.replace(settings.budgets, is_per_row=True)
    return settings


class Cluster:
    def __init__(self, context, has_half_life):
        self.context = context
        self.clock = TickClock(context, context.rng.choice(HALF_LIVES) if has_half_life else None)
        self.rates = Rates(context.rng)
        self.names = ["east", "west", "north"][: context.rng.choice([1, 2, 2, 2, 3, 3])]
        self.network = FakeNetwork(context, self.rates)
        self.ledger = Ledger(context, self.names, self.clock)
        self.settings = _create_settings(*_PARAMETERS[0], self.clock.half_life)
        self.coordinator = None
        self.coordinator_disk = FakeDisk()
        self.hosts = []
        # The names under which a backup of a site's directory has run.
        self.copied_names = set()
        self.sent_reports = {}
        # For each frame that replies to a read: the site process, and its stream at that time.
        self.sent_replies = {}
        self._permitted_refusals = set()
        self.start_coordinator()
        for name in self.names:
            self.add_host(name).start_process()

    def add_host(self, name, original=None):
        """Add a host with an empty state directory, on the source of `original` or on a new file or pipe."""
        file = original.file if original else self.context.rng.choice([None, []])
        self.hosts.append(SiteHost(self, name, file))
        return self.hosts[-1]

    def change_settings(self):
        parameters = self.context.rng.choice(_PARAMETERS)
        self.context.count_event("fault: epsilon or allocation changed", *parameters)
        self.settings = _create_settings(*parameters, self.clock.half_life)

    def start_coordinator(self):
        if self.coordinator:
            return
        self.context.log_event("coordinator starts")
        self.coordinator = CoordinatorProcess(self)
        for host in self.hosts:
            # A site that misses the reconnection must notice the restart by itself.
            if host.process and not self.context.draw_fault(0.3):
                self.context.call_later(self.context.rng.uniform(0, 2), host.process.handle_connection)

    def kill_coordinator(self):
        if self.coordinator:
            self.coordinator.stop("killed")

    def handle_coordinator_exit(self, reason):
        self.coordinator = None
        self.schedule_restart(self.start_coordinator)

    def schedule_restart(self, start_process):
        def restart_during_faults():
            if self.context.has_faults:
                start_process()

        rng = self.context.rng
        self.context.call_later(rng.uniform(0, rng.choice(_MAX_RESTART_DELAYS)), restart_during_faults)

    def receive_frame(self, route, frame):
        if report := self.sent_reports.get(frame):
            self.context.statistics["fault: report outlived its process"] += not report.process.is_running
        if self.coordinator:
            self.coordinator.receive_frame(route, frame)

    def permit_refusals(self, name, *codes):
        self._permitted_refusals.update((name, code) for code in codes)

    def check_refusal(self, name, code):
        """No crash and no network fault may cause a refusal. Only an operator's action on that name may."""
        require((name, code) in self._permitted_refusals, "%s was refused with %s without a cause.", name, code)
