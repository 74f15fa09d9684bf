"""A site's host: a state directory and a source, and the successive processes that run on them."""

from tests.faults.disks import FakeDisk
from tests.faults.network import Link
from tests.faults.site_process import SiteProcess
from tests.faults.streams import Stream

REFUSAL_CODES = ("diverged", "name_conflict", "removed")


class SiteHost:
    """`file` is the list of batches of a replayable source, or None for a pipe."""

    def __init__(self, cluster, name, file):
        self.name = name
        self.label = f"{name}/{len(cluster.hosts)}"
        self.file = file
        self.flush_interval = cluster.context.rng.choice([None, None, None, 0.1, 1, 8])
        self.disk = FakeDisk()
        # The error of the host's system clock, in seconds.
        self.wall_offset = 1e6 * (len(cluster.hosts) - 1)
        self.committed_stream = Stream()
        self.link = Link(self)
        self.process = self.exit_reason = None
        self.is_discarded = False
        self._cluster = cluster

    def start_process(self, replace=False):
        if self.process or self.is_discarded:
            return
        self._cluster.context.count_event("site start: --replace" if replace else "site start: plain", self.label)
        if replace:
            self._cluster.permit_refusals(self.name, "name_conflict")
        self._cluster.network.assign_route(self.link)
        self.process = process = SiteProcess(self._cluster, self, replace)
        process.handle_timer()
        process.read_file()

    def kill_process(self):
        if self.process:
            self.process.stop("killed")

    def receive_frame(self, frame):
        if self.process:
            self.process.receive_frame(frame)

    def handle_exit(self, reason):
        if self.file is None and self.process.stream != self.committed_stream:
            self._cluster.context.statistics["outcome: uncommitted pipe events dropped by a crash"] += 1
        self.process, self.exit_reason = None, reason
        if reason not in REFUSAL_CODES:
            self._cluster.schedule_restart(self.start_process)
