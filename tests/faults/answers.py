"""Checks each answer against the ledger.

The guarantees checked here:

- The probability is the one that the records' bucket midpoints give. A bound is claimed if and only if every cell's
  variance is within its budget, and epsilon is 0 only for the maximum likelihood estimate of the records' prefixes.
  With a half-life, all of these are weighted as the ledger prescribes, and so is `support_count`.
- A site is open from an accepted snapshot until its final report, retirement or removal. An open site that is not
  listed as stale has had a report accepted by this coordinator process in the last 15 s. That report was created at
  most 15 s earlier still, and covers every event added more than one flush interval before its creation.
- An exact answer is computed from one committed prefix of each open site's stream, and the records of the others. The
  prefix has every event that was added before the query arrived, if the site is open from then until the answer. An
  exact query that cannot be answered fails at its deadline, and names only open sites.
"""

import itertools
import math
from dataclasses import dataclass

from streambn.answers import Answer
from streambn.protocol.codec import decode_result
from streambn.protocol.reports import Refusal
from streambn.protocol.requests import ProbabilityCall
from tests.faults.buckets import compute_estimates, find_sites_over_budget
from tests.faults.context import require
from tests.faults.decay import Cohorts
from tests.faults.ledger import check_buckets
from tests.faults.streams import NETWORK, Stream, compute_probability, sum_counts

_MAX_SILENCE = _MAX_REPORT_DELAY = 15


@dataclass
class Query:
    """A joint query, or a marginal one if the second state is None.

    `added_streams` maps each site process that ran on its arrival to its stream at that time.
    """

    states: tuple
    exact_timeout: float | None
    arrival_time: float
    added_streams: dict
    open_names: list
    answer: Answer | None = None
    answer_tick: int = 0
    answer_entries: dict | None = None

    @property
    def deadline(self):
        return self.arrival_time + (self.exact_timeout or 0)

    def create_call(self):
        pairs = zip(NETWORK.variables, self.states, strict=True)
        return ProbabilityCall({name: str(state) for name, state in pairs if state is not None}, {}, self.exact_timeout)


@dataclass(frozen=True)
class Prefix:
    """A stream prefix that an exact answer may use, with the ticks of its counts."""

    process: object
    stream: Stream
    cohorts: Cohorts | None

    def weigh_counts(self, tick):
        return self.cohorts.weigh_counts(self.stream.counts, tick) if self.cohorts else self.stream.counts

    def weigh_events(self, tick):
        event_count = self.stream.event_count
        return self.cohorts.weigh_events(event_count, tick) if self.cohorts else event_count


class AnswerChecker:
    def __init__(self, context, ledger, settings, records):
        self._context = context
        self._ledger = ledger
        self._settings = settings
        self._records = records
        # For each site, its latest snapshot and the replies to reads since then.
        self._prefixes = {}

    def observe_snapshot(self, name):
        entry = self._ledger.get_entry(name)
        self._prefixes[name] = [Prefix(entry.report.process, entry.stream, entry.cohorts)]

    def observe_reading(self, name, stream, share):
        """A reading's counts get the ticks that a snapshot's would."""
        entry = self._ledger.get_entry(name)
        cohorts = entry.cohorts and entry.cohorts.add_snapshot(
            self._ledger.clock.tick, share, stream.counts, entry.stream.event_count
        )
        self._prefixes[name].append(Prefix(entry.report.process, stream, cohorts))

    def check_reply(self, query, reply):
        entries = self._ledger.get_entries()
        if isinstance(reply, Refusal):
            self._check_timeout(query, reply, entries)
            return
        query.answer = answer = decode_result(reply, Answer)
        query.answer_tick, query.answer_entries = self._ledger.clock.tick, entries
        self._context.log_event("query", query.states, query.exact_timeout, answer)
        if query.exact_timeout:
            self._check_exactness(query, entries)
            return
        event_count = sum(entry.stream.event_count for entry in entries.values())
        require(answer.event_count == event_count, "The answer has %d events of %d.", answer.event_count, event_count)
        total_weight = self._ledger.compute_total_weight()
        is_supported = math.isclose(answer.support_count, total_weight, abs_tol=1e-9)
        require(is_supported, "The answer has the support %g of %g.", answer.support_count, total_weight)
        self._check_bound(query, answer)
        for name, entry in entries.items():
            self._check_staleness(name, entry, answer)
            self._check_silent_flushes(name, entry)

    def _check_timeout(self, query, refusal, entries):
        self._context.count_event("answer: exact query timed out", refusal.message)
        require(refusal.code == "site_timeout" and self._context.now >= query.deadline, "Unexpected %s.", refusal)
        states = {entry.state for name, entry in entries.items() if repr(name) in refusal.message}
        require(states == {"open"}, "The timeout names sites in the states %s.", states)

    def _check_bound(self, query, answer):
        estimates = compute_estimates(self._records, self._ledger)
        expected = compute_probability(estimates, *query.states)
        require(math.isclose(answer.probability, expected), "The buckets give the probability %g.", expected)
        names = find_sites_over_budget(self._records, self._ledger, self._settings)
        require(answer.awaited_sites == names, "The sites over budget are %s.", names)
        true_counts = self._ledger.compute_true_counts()
        true_probability = compute_probability(true_counts, *query.states)
        if names:
            kind = "bound withheld"
            require((answer.epsilon, answer.lower, answer.upper) == (None,) * 3, "A bound is claimed over budget.")
        elif answer.epsilon == 0:
            kind = "epsilon 0"
            require(math.isclose(answer.probability, true_probability), "The exact value is %g.", true_probability)
        else:
            require(0 < answer.epsilon <= self._settings.epsilon, "The answer has epsilon %s.", answer.epsilon)
            # The guarantee permits a miss with probability delta, so only the frequency of misses can be tested.
            kind = "within its bound" if answer.lower <= true_probability <= answer.upper else "outside its bound"
        self._context.statistics[f"answer: {kind}"] += 1

    def _check_staleness(self, name, entry, answer):
        now = self._context.now
        if name in answer.stale_sites:
            self._context.statistics["answer: site listed as stale"] += 1
            require(entry.state == "open", "%s is %s and listed as stale.", name, entry.state)
            require(now >= self._records[name].get_stale_time(), "%s is still listed as stale.", name)
        elif entry.state == "open":
            require(entry.accept_time is not None, "%s is not stale after a coordinator restart.", name)
            require(now <= entry.accept_time + _MAX_SILENCE, "%s is silent and not stale.", name)
            delay = entry.accept_time - entry.report.creation_time
            require(delay <= _MAX_REPORT_DELAY, "%s is not stale after a report that took %g s.", name, delay)

    def _check_silent_flushes(self, name, entry):
        """A flush that sends nothing asserts that no count has left its bucket."""
        if entry.accept_time is None or entry.report is not entry.report.process.last_report:
            return
        stream = entry.report.process.get_flushed_stream()
        if stream and stream != entry.stream:
            self._context.statistics["answer: flush without a report"] += 1
            check_buckets(self._records[name], stream)

    def _check_exactness(self, query, entries):
        self._context.statistics["answer: exact query answered"] += 1
        require(not query.answer.stale_sites, "The exact answer lists stale sites.")
        choices = [self.list_prefixes(query, name, entry) for name, entry in entries.items() if entry.report]
        is_matched = any(self._matches_prefixes(query, prefixes) for prefixes in itertools.product(*choices))
        require(is_matched, "The exact answer matches no prefixes that have all earlier events.")

    def list_prefixes(self, query, name, entry):
        if entry.state != "open":
            return [Prefix(entry.report.process, entry.stream, entry.cohorts)]
        prefixes = self._prefixes.get(name, [])[::-1]
        if name not in query.open_names:
            return prefixes
        process = entry.report.process
        if process in query.added_streams:
            return [prefix for prefix in prefixes if prefix.stream.starts_with(query.added_streams[process])]
        return prefixes if process.start_time >= query.arrival_time else []

    def _matches_prefixes(self, query, prefixes):
        answer, tick = query.answer, self._ledger.clock.tick
        if answer.event_count != sum(prefix.stream.event_count for prefix in prefixes):
            return False
        exact_counts, retired_records = [], {}
        for prefix in prefixes:
            if (record := self._records[prefix.process.host.name]).is_retired:
                retired_records[record.name] = record
            else:
                exact_counts.append(prefix.weigh_counts(tick))
        estimates = compute_estimates(retired_records, self._ledger, sum_counts(exact_counts))
        cell_count = 2 if query.states[1] is None else NETWORK.cell_count
        has_levels = any(record.share.levels[:cell_count].any() for record in retired_records.values())
        return (
            (answer.epsilon != 0) == has_levels
            and math.isclose(answer.probability, compute_probability(estimates, *query.states))
            and math.isclose(answer.support_count, sum(prefix.weigh_events(tick) for prefix in prefixes), abs_tol=1e-9)
        )
