"""Checks each answer against the ledger.

The guarantees checked here:

- The probability is the one that the records' bucket midpoints give. A bound is claimed if and only if every cell's
  variance is within its budget, and epsilon is 0 only for the maximum likelihood estimate of the records' prefixes.
  With a half-life, all of these are weighted as the ledger prescribes, and so is `support_count`.
- A site is open from an accepted snapshot until its final report, retirement or removal. An open site that is not
  listed as stale has had a report accepted by this coordinator process in the last 15 s. That report was created at
  most 15 s earlier still, and covers every event added more than one flush interval before its creation.
- An exact answer has every event that was added before the query arrived, for each site that is open from then until
  the answer. An exact query that cannot be answered fails at its deadline, and names only open sites.
"""

import math
from dataclasses import dataclass

from streambn.answers import Answer
from streambn.protocol.codec import decode_result
from streambn.protocol.reports import Refusal
from streambn.protocol.requests import ProbabilityCall
from tests.faults.buckets import compute_estimates, find_sites_over_budget
from tests.faults.context import require
from tests.faults.ledger import check_buckets
from tests.faults.streams import compute_probability

_MAX_SILENCE = _MAX_REPORT_DELAY = 15


@dataclass
class Query:
    """A joint query. `added_streams` maps each site process that ran on its arrival to its stream at that time."""

    states: tuple
    exact_timeout: float | None
    arrival_time: float
    added_streams: dict
    open_names: list
    answer: Answer | None = None
    answer_tick: int = 0

    @property
    def deadline(self):
        return self.arrival_time + (self.exact_timeout or 0)

    def create_call(self):
        return ProbabilityCall({"rain": str(self.states[0]), "traffic": str(self.states[1])}, {}, self.exact_timeout)


class AnswerChecker:
    def __init__(self, context, ledger, settings, records):
        self._context = context
        self._ledger = ledger
        self._settings = settings
        self._records = records

    def check_reply(self, query, reply):
        entries = self._ledger.get_entries()
        if isinstance(reply, Refusal):
            self._check_timeout(query, reply, entries)
            return
        query.answer = answer = decode_result(reply, Answer)
        query.answer_tick = self._ledger.clock.tick
        self._context.log_event("query", query.states, query.exact_timeout, answer)
        event_count = sum(entry.stream.event_count for entry in entries.values())
        require(answer.event_count == event_count, "The answer has %d events of %d.", answer.event_count, event_count)
        total_weight = self._ledger.compute_total_weight()
        is_supported = math.isclose(answer.support_count, total_weight, abs_tol=1e-9)
        require(is_supported, "The answer has the support %g of %g.", answer.support_count, total_weight)
        self._check_bound(query, answer)
        for name, entry in entries.items():
            self._check_staleness(name, entry, answer)
            self._check_silent_flushes(name, entry)
        if query.exact_timeout:
            self._check_exactness(query, entries)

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
        for name in query.open_names:
            process = entries[name].report.process
            if process in query.added_streams:
                is_complete = entries[name].stream.starts_with(query.added_streams[process])
            else:
                is_complete = process.start_time >= query.arrival_time
            require(is_complete, "The exact answer lacks events of %s.", process)
        for name, record in self._records.items():
            require(record.is_retired or not record.share.levels.any(), "The exact answer estimates %s.", name)
