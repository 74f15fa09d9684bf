"""Checks the history records against the sites' streams.

The guarantees checked here:

- A record holds one committed prefix of each site's stream. Unless it names the site, that prefix has every event that
  was added before the record was requested, as in an exact answer.
- A site's prefixes grow from record to record, so a window has exactly the events between two of them.
- A record changes only when a site is removed, or its snapshot does not continue its prefixes. That site then leaves
  all records, in the same commit.
"""

from streambn.coordinator.instructions import CommitRemoval
from tests.faults.context import require
from tests.faults.streams import NETWORK, Stream, sum_counts


class HistoryChecker:
    """`disk.expected_history` has, for each record, the incarnation and the stream of each site."""

    def __init__(self, context, ledger, disk, store, copied_names):
        self._copied_names = copied_names
        self._context = context
        self._ledger = ledger
        self._disk = disk
        self._store = store
        self.check_records()

    def check_new_record(self, record, list_streams):
        """`list_streams` returns the prefixes that an exact answer could use for a site."""
        self._context.count_event("history: record committed", record)
        history, sites = self._disk.expected_history, {}
        for name, entry in self._ledger.get_entries().items():
            if not entry.report:
                continue
            previous = history[-1][name][1] if history and name in history[-1] else Stream()
            is_named = name in record.unanswered_sites
            self._context.statistics["history: site named in a record"] += is_named
            require(not is_named or entry.state != "closed", "The record names the closed site %s.", name)
            counts = self._read_counts(record, [name])
            streams = [previous, entry.stream] if is_named or entry.state == "retired" else list_streams(name, entry)
            # A delayed reply can be older than the previous record, whose counts then stay.
            streams = [*streams, *(previous for one in streams if previous.starts_with(one))]
            stream = next((one for one in streams if (one.event_count, *one.counts) == counts), None)
            require(stream, "The record has %s for %s, which is no prefix with all earlier events.", counts, name)
            require(_dominates(stream, previous), "The window of %s is negative.", name)
            if not stream.starts_with(previous):
                # A restored backup lost events that a record had read and no report had covered, and counted others.
                require(name in self._copied_names, "The window of %s is no range of its events.", name)
                self._context.count_event("limit: a backup overtook the recorded counts before it connected", name)
            sites[name] = entry.report.process.hello.incarnation, stream
        self._disk.expected_history = [*history, sites]
        self.check_records()

    def observe_commit(self, commit):
        name, history = commit.record.name, self._disk.expected_history
        if not history or name not in history[-1]:
            return
        (incarnation, stream), report = history[-1][name], self._ledger.get_entry(name).report
        if (
            isinstance(commit, CommitRemoval)
            or report.process.hello.incarnation != incarnation
            or (commit.is_snapshot and not _dominates(report.stream, stream))
        ):
            self._context.count_event("history: site dropped", name)
            self._disk.expected_history = [{key: sites[key] for key in sites if key != name} for sites in history]
        self.check_records()

    def check_records(self):
        history = self._disk.expected_history
        require(len(self._store.records) == len(history), "The history must have %d records.", len(history))
        for record, sites in zip(self._store.records, history, strict=True):
            for names in [None, *([name] for name in self._ledger.get_entries())]:
                streams = [stream for name, (_, stream) in sites.items() if names in (None, [name])]
                expected = sum(one.event_count for one in streams), *sum_counts(one.counts for one in streams)
                require(
                    self._read_counts(record, names) == expected, "%s must have %s for %s.", record, expected, names
                )

    def _read_counts(self, record, names):
        with self._store.hold_version(self._store.version):
            return tuple(self._store.read_vector(record.time, names)[: 1 + NETWORK.cell_count].tolist())


def _dominates(stream, previous):
    return all(count >= previous_count for count, previous_count in zip(stream.counts, previous.counts, strict=True))
