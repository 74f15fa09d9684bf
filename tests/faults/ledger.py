"""An independent model of what the coordinator must hold, built from the messages that it acknowledges.

The guarantees checked here:

- A record describes a committed prefix of its site's stream: each true count lies in the record's bucket, at or
  above the reported count. A closed record is exact, and covers its whole run.
- A record never loses an event that it has held, except to `--replace` or a removal. The one exception needs two
  faults: the coordinator has lost the event, and a different state directory then takes the name.
- A change of run or of state is on disk before any reply is sent. A clean shutdown stores everything.
- A removed incarnation does not return.
- With a half-life, each count has the weight that `decay.py` assigns to it, across any restart.
"""

import math
from dataclasses import dataclass, replace

from tests.faults.buckets import compute_buckets
from tests.faults.context import require
from tests.faults.decay import Cohorts
from tests.faults.site_process import SentReport
from tests.faults.streams import Stream, sum_counts


@dataclass(frozen=True)
class Entry:
    """The expected record under one name. `accept_time` is None if an earlier coordinator accepted the report."""

    state: str = "absent"
    report: SentReport | None = None
    accept_time: float | None = None
    removed_incarnations: frozenset = frozenset()
    cohorts: Cohorts | None = None

    @property
    def stream(self):
        return self.report.stream if self.report else Stream()

    @property
    def identity(self):
        """The part of the entry that must be stored as soon as it changes."""
        return self.state, self.report and self.report.process.hello.run_id

    def matches_record(self, record):
        if record is None:
            return self.state == "absent"
        if record.share.weighted and self.cohorts and record.share.weighted.tick != self.cohorts.last_tick:
            return False
        state = "open" if record.share.is_open else "retired" if record.is_retired else "closed"
        return (self.identity, self.stream.event_count) == ((state, record.run_id), record.event_count)

    def matches_weights(self, record):
        """Two snapshots of the same events can differ in their weights alone."""
        if record is None or not record.share.weighted or not self.cohorts:
            return True
        weighted = record.share.weighted
        expected = self.cohorts.weigh_counts(record.share.counts.tolist(), weighted.tick)
        expected += (self.cohorts.weigh_events(record.event_count, weighted.tick),)
        pairs = zip((*weighted.counts.tolist(), weighted.event_count), expected, strict=True)
        return all(math.isclose(*pair, abs_tol=1e-9) for pair in pairs)


class Ledger:
    def __init__(self, context, names, clock):
        self._context = context
        self.clock = clock
        self._names = names
        # For each name, the entries that a crash may leave on disk. The last one is current.
        self._histories = {}
        self.restore_histories({})
        self._names_to_store = []
        # For each name, the last report that any coordinator process accepted.
        self._held_reports = {}

    def get_entry(self, name):
        return self._histories[name][-1]

    def get_entries(self):
        return {name: history[-1] for name, history in self._histories.items()}

    def weigh_counts(self, name, counts):
        cohorts = self.get_entry(name).cohorts
        return cohorts.weigh_counts(counts, self.clock.tick) if cohorts else counts

    def get_level_weight(self, name):
        """Return the weight of the counts that the site's buckets conceal."""
        cohorts = self.get_entry(name).cohorts
        return cohorts.get_last_weight(self.clock.tick) if cohorts else 1

    def compute_true_counts(self):
        return sum_counts(self.weigh_counts(name, entry.stream.counts) for name, entry in self.get_entries().items())

    def compute_total_weight(self):
        return sum(
            entry.cohorts.weigh_events(event_count, self.clock.tick) if entry.cohorts else event_count
            for entry in self.get_entries().values()
            if (event_count := entry.stream.event_count)
        )

    def copy_histories(self):
        return {name: list(history) for name, history in self._histories.items()}

    def restore_histories(self, histories):
        """Follow the coordinator's directory back to a backup, or to nothing."""
        self._histories = {name: list(histories.get(name, [Entry()])) for name in self._names}

    def accept_report(self, report, previous_share):
        """`previous_share` is a copy of the record's share from before the report, if there is a half-life."""
        process, name = report.process, report.process.host.name
        previous = self.get_entry(name)
        require(process.committed_stream.starts_with(report.stream), "%s reported uncommitted events.", process)
        require(process.hello.incarnation not in previous.removed_incarnations, "%s returned after removal.", process)
        if report.message.is_final:
            require(process.is_closing and report.stream == process.stream, "%s closed with events missing.", process)
        self._check_succession(name, previous, report)
        report.is_accepted, process.accepted_stream = True, report.stream
        state = "closed" if report.message.is_final else "open"
        cohorts = self.clock.assign_ticks(previous, previous_share, report) if self.clock.half_life else None
        entry = replace(previous, state=state, report=report, accept_time=self._context.now, cohorts=cohorts)
        self._append_entry(name, entry)

    def retire_site(self, name):
        if self.get_entry(name).state == "open":
            self._append_entry(name, replace(self.get_entry(name), state="retired"))

    def remove_site(self, name):
        entry = self.get_entry(name)
        self._held_reports.pop(name, None)
        incarnations = entry.removed_incarnations | {entry.report.process.hello.incarnation}
        self._append_entry(name, Entry(removed_incarnations=incarnations))

    def check_record(self, name, record):
        entry = self.get_entry(name)
        require(entry.matches_record(record), "The record of %s differs from %s.", name, entry.identity)
        if record:
            check_buckets(record, entry.stream)
            require(entry.state != "closed" or not record.share.levels.any(), "%s is closed with levels.", name)

    def check_commits(self, store):
        """Call this before each reply, which the peer may take as a promise."""
        if self._names_to_store:
            self._check_stored_entries(self._names_to_store, store)

    def check_shutdown(self, store):
        self._check_stored_entries(self._names, store)

    def check_restart(self, records):
        """Find the entry that each stored record represents, and continue from there."""
        self._names_to_store = []
        for name, history in self._histories.items():
            entries = [entry for entry in history if entry.matches_record(records.get(name))]
            entry = next((entry for entry in entries if entry.matches_weights(records.get(name))), None)
            require(entry, "The restart lost a committed change to %s.", name)
            if entry.stream != history[-1].stream:
                self._context.count_event("outcome: record rolled back by a crash", name)
            history[:] = [replace(entry, accept_time=None)]
            self.check_record(name, records.get(name))

    def _append_entry(self, name, entry):
        if entry.identity != self.get_entry(name).identity:
            self._names_to_store.append(name)
        self._histories[name].append(entry)

    def _check_stored_entries(self, names, store):
        records = {record.name: record for record in store.read_records()}
        for name in names:
            del self._histories[name][:-1]
            entry = self.get_entry(name)
            require(entry.matches_record(records.get(name)), "%s is not stored as %s.", name, entry.identity)
        self._names_to_store = []

    def _check_succession(self, name, previous, report):
        process, held_report = report.process, self._held_reports.get(name)
        self._held_reports[name] = report
        if process.may_replace and previous.report and previous.report.process is not process:
            self._context.count_event("outcome: record replaced", process)
            if process.accepted_stream:
                self._context.count_event("limit: an unacknowledged replacement was applied again", process)
            return
        require(report.stream.starts_with(previous.stream), "%s overwrote events in its record.", process)
        if held_report and not report.stream.starts_with(held_report.stream):
            require(held_report.process.host is not process.host, "%s lost events that it had reported.", process)
            self._context.count_event(
                "limit: another directory took a name whose events the coordinator had lost", name
            )


def check_buckets(record, stream):
    reported_counts = record.share.counts.tolist()
    columns = zip(reported_counts, stream.counts, compute_buckets(record.share), strict=True)
    is_consistent = all(reported <= count and count in bucket for reported, count, bucket in columns)
    require(is_consistent, "%s has %s on record and %s in truth.", record.name, reported_counts, stream.counts)
