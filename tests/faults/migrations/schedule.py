"""A schedule with migrations among its faults. At its end, every event must have been counted exactly once."""

from streambn.networks.serialization import deserialize_counts
from streambn.protocol.codec import decode_result
from streambn.protocol.requests import CountsCall, ModelCall, RecordCall, RetireCall, SerializedCounts
from streambn.protocol.selections import Selection
from tests.faults.context import require
from tests.faults.disks import FakeDisk
from tests.faults.migrations.coordinator import CoordinatorProcess
from tests.faults.migrations.sites import SiteHost
from tests.faults.migrations.truth import Truth, draw_rows
from tests.faults.network import FakeNetwork
from tests.faults.rates import Rates

_ACTION_COUNT = 60
_RECOVERY_TIMEOUT = 300
# In ticks, apart from the delays of welcomes.
_MAX_AGE_ERROR = 3


class MigratingCluster:
    def __init__(self, context):
        self.context, rng = context, context.rng
        self.half_life = rng.choice([None, None, 7.310419, 31.077713])
        self.rates, self.truth, self.disk = Rates(rng), Truth(rng), FakeDisk()
        self.network = FakeNetwork(context, self.rates)
        self.hosts = {name: SiteHost(self, name) for name in ["east", "west", "north"][: rng.randint(1, 3)]}
        self.welcome_times, self._welcome_delays = {}, {}
        self.coordinator = None

    def start_coordinator(self):
        self.coordinator = self.coordinator or CoordinatorProcess(self)

    def handle_exit(self, reason):
        self.coordinator = None
        self.schedule_restart(self.start_coordinator)

    def schedule_restart(self, start_process):
        delay = self.context.rng.uniform(0, self.context.rng.choice([0.1, 2, 2, 40]))
        self.context.call_later(delay, lambda: self.context.has_faults and start_process())

    def receive_frame(self, route, frame):
        if self.coordinator:
            self.coordinator.receive_frame(route, frame)

    def record_report(self, epoch):
        self._welcome_delays.setdefault(epoch, self.context.now - self.welcome_times[epoch])

    def run_actions(self):
        rng = self.context.rng
        self._start_processes()
        weights = {"add": 40, "migrate": rng.choice([2, 6]), "close": 2, "kill": 2, "partition": 2}
        weights |= {"restart": 1.5, "retire": 1.5, "read": 4, "record": 3}
        for action in rng.choices(list(weights), list(weights.values()), k=_ACTION_COUNT):
            self.context.advance_clock(rng.expovariate(1 / rng.choice([0.02, 0.3, 0.3, 3])))
            host = rng.choice(list(self.hosts.values()))
            self.context.log_event(action, host.name)
            self._act_on_site(action, host)
            if self.coordinator:
                self._act_on_coordinator(action, host)

    def check_convergence(self):
        context, truth, hosts = self.context, self.truth, self.hosts.values()
        context.has_faults = False

        def has_read_files():
            self._start_processes()
            return all(host.process.accepts_events and len(host.process.batches) == len(host.file) for host in hosts)

        def has_closed():
            for host in hosts:
                if host not in closing_machines or not closing_machines[host].is_closed:
                    host.start_process()
                    if host.process.accepts_events:
                        host.process.request_close()
                        closing_machines[host] = host.process.machine
            return all(machine.is_closed for machine in closing_machines.values())

        self._wait_until(has_read_files, "the end of every file")
        closing_machines = {}
        self._wait_until(has_closed, "every final report")
        self.coordinator.check_state()
        [reply] = self.coordinator.send_call(CountsCall(Selection(1), True))
        counts = deserialize_counts(decode_result(reply, SerializedCounts).counts)
        batches = [batch for host in hosts for batch in host.batches]
        require([batch.rows for batch in batches] == [rows for host in hosts for rows in host.file], "A batch is lost.")
        require(counts.event_count == sum(batch.event_count for batch in batches), "The event count is wrong.")
        expected = truth.count_batches(batches, truth.version)
        require((counts.cell_counts == expected).all(), "The counts are %s, not %s.", counts.cell_counts, expected)
        require(self.coordinator.machine.views.get_view(context.now).epsilon == 0, "The final model is not exact.")
        if self.half_life:
            self._check_weights(batches)

    def _check_weights(self, batches):
        expected = sum(
            (0.5 ** ((self.context.now - batch.time) / self.half_life) + 2.0**-400)
            * self.truth.count_batch(batch, self.truth.version)
            for batch in batches
        )
        factor = 2 ** (_MAX_AGE_ERROR / 4 + 2 * max(self._welcome_delays.values()) / self.half_life)
        weights = self.coordinator.machine.registry.counter.compute_estimates()
        is_close = (expected / factor <= weights + 1e-9) & (weights <= expected * factor + 1e-9)
        require(is_close.all(), "The weights are %s where the ages give %s.", weights, expected)

    def _start_processes(self):
        self.start_coordinator()
        for host in self.hosts.values():
            host.start_process()

    def _wait_until(self, is_done, description):
        deadline = self.context.now + _RECOVERY_TIMEOUT
        while not is_done():
            require(self.context.now < deadline, "The wait for %s timed out.", description)
            self.context.advance_clock(1)

    def _act_on_site(self, action, host):
        rng, process = self.context.rng, host.process
        if action == "add":
            host.file.append(draw_rows(rng))
            if process:
                process.read_file()
        elif action == "partition":
            directions = rng.choice([["up"], ["down"], ["up", "down"]])
            host.link.partition_end_times |= dict.fromkeys(directions, self.context.now + rng.uniform(0, 30))
        elif action == "close" and process and process.accepts_events:
            process.request_close()
        elif action == "kill" and process:
            process.stop("killed")

    def _act_on_coordinator(self, action, host):
        rng, coordinator = self.context.rng, self.coordinator
        timeout = rng.choice([0.3, 5, 20])
        if action == "migrate":
            coordinator.migrate_network(self.truth.definitions[-1].draw_successor(rng))
        elif action == "restart":
            coordinator.stop("killed")
        elif action == "retire" and host.name in coordinator.machine.registry.records:
            coordinator.send_call(RetireCall(host.name))
        elif action in ("read", "record"):
            coordinator.send_call(ModelCall(timeout) if action == "read" else RecordCall(timeout), timeout)
