"""Sites whose reader lags behind their migrations, as a reader thread does."""

from streambn.events.batches import CountedBatch
from streambn.protocol.codec import decode_upstream
from streambn.protocol.reports import Report
from streambn.sites import checkpoint as site_checkpoint
from streambn.sites.migration import convert_batch
from streambn.sites.state_machine import CommitCheckpoint, ResetConnection, SiteStateMachine
from tests.faults.context import require
from tests.faults.disks import FakeDisk, open_site_store, set_wall_clock
from tests.faults.migrations.truth import Batch
from tests.faults.network import Link
from tests.faults.process import Process


class SiteHost:
    """`file` is the rows of each batch of a replayable source. `batches` and `version` are what was committed."""

    def __init__(self, cluster, name):
        self.name, self.file, self.batches, self.version = name, [], (), 0
        self.disk, self.link, self.process = FakeDisk(), Link(self), None
        self._cluster = cluster

    def start_process(self):
        if not self.process:
            self._cluster.network.assign_route(self.link)
            self.process = process = SiteProcess(self._cluster, self)
            process.handle_timer()
            process.read_file()

    def receive_frame(self, frame):
        if self.process:
            self.process.receive_frame(frame)

    def handle_exit(self, reason):
        self.process = None
        self._cluster.schedule_restart(self.start_process)

    def find_prefix(self, event_count):
        batches = list(self.batches)
        while (total := sum(batch.event_count for batch in batches)) > event_count:
            batches.pop()
        require(total == event_count, "%d events are no committed prefix at %s.", event_count, self.name)
        return batches


class SiteProcess(Process):
    write_types = CommitCheckpoint

    def __init__(self, cluster, host):
        super().__init__(cluster.context, "site", host.name, cluster.rates.site_crash, host.handle_exit)
        self.batches, self.is_closing = host.batches, False
        self._cluster, self._host, self._truth = cluster, host, cluster.truth
        self._initial_version, self._is_reading = host.version, False
        with set_wall_clock(self.context.now, site_checkpoint):
            self._store = open_site_store(host.disk, host.name)
        self._position = int(self._store.read_positions().get("file", b"0"))
        self.machine = SiteStateMachine(host.name, self._store.checkpoint, self.rng)
        if self._store.checkpoint:
            self._check_counts()

    @property
    def version(self):
        return self._initial_version + len(self.machine.migrations)

    @property
    def accepts_events(self):
        return self.is_running and not self.is_closing and self.machine.checkpoint is not None

    def read_file(self):
        """Count the next batch now, and add it after a delay."""
        if self.accepts_events and not self._is_reading and self._position < len(self._host.file):
            self._is_reading = True
            self.context.call_later(self.rng.choice([0, 0, 0.1, 3]), self._add_batch, self.version)

    def request_close(self):
        self.is_closing = True
        self.context.call_later(30, self.stop, "close timeout")
        self.perform_instructions(self.machine.request_close(self.context.now))

    def handle_timer(self):
        self.perform_instructions(self.machine.handle_timer(self.context.now))

    def receive_frame(self, frame):
        version = self.version
        instructions = self.machine.handle_frame(frame, self.context.now)
        if self.version > version:
            kind = "one migration" if self.version == version + 1 else "several migrations"
            self.context.count_event(f"site: converted through {kind}", self)
        self.perform_instructions(instructions)
        if self.machine.is_closed:
            self.stop("closed")
        self.read_file()

    def perform_instruction(self, instruction):
        if isinstance(instruction, CommitCheckpoint):
            self._check_counts()
            with set_wall_clock(self.context.now, site_checkpoint):
                self._store.commit_checkpoint(instruction.checkpoint)
            self._host.batches, self._host.version = self.batches, self.version
        elif isinstance(instruction, ResetConnection):
            self._cluster.network.assign_route(self._host.link)
        else:
            if isinstance(message := decode_upstream(instruction.frame), Report):
                require(self._host.version == self.version, "%s reports before it commits its migration.", self)
                self._cluster.record_report(message.epoch)
            self._cluster.network.send_up(self._host.link, instruction.frame, self._cluster.receive_frame)

    def _add_batch(self, version):
        if not self.accepts_events:
            return
        batch = Batch(self._host.file[self._position], version, self.context.now)
        self.context.statistics["site: batch in flight during its migration"] += version < self.version
        self.context.statistics["site: batch counted with an outdated network"] += version < self._truth.version
        self.batches, self._position, self._is_reading = (*self.batches, batch), self._position + 1, False
        counted = CountedBatch(
            self._truth.count_batch(batch, version),
            batch.event_count,
            positions={"file": b"%d" % self._position},
            version=version - self._initial_version,
        )
        counted = convert_batch(counted, self.machine.migrations)
        self._store.stage_batch(counted)
        self.machine.add_counts(counted.counts, counted.event_count, self.context.now)
        if self.rng.random() < 0.5:
            self.machine.request_flush()
        self.handle_timer()
        self.read_file()

    def _check_counts(self):
        checkpoint = self.machine.checkpoint
        require(checkpoint.network == self._truth.networks[self.version], "%s has the wrong network.", self)
        expected = self._truth.count_batches(self.batches, self.version)
        require((checkpoint.counts == expected).all(), "%s has %s instead of %s.", self, checkpoint.counts, expected)
