"""Defects that the simulation must detect. Each removes one protocol rule by rewriting one production method."""

import contextlib
import inspect
from dataclasses import dataclass
from unittest import mock

from streambn.coordinator.checkpoint import CoordinatorStore
from streambn.coordinator.exact_reads import ExactReads
from streambn.coordinator.history.store import HistoryStore
from streambn.coordinator.records import Epoch, SiteRecord
from streambn.coordinator.registry import Registry
from streambn.coordinator.requests import RequestHandler
from streambn.coordinator.state_machine import CoordinatorStateMachine
from streambn.coordinator.ticks import TickScheduler
from streambn.coordinator.views import ViewBuilder
from streambn.counters.decay import DecayingCounter
from streambn.counters.rows import RowBudgets
from streambn.sites.ages import SiteWeights
from streambn.sites.flush_schedule import FlushSchedule
from streambn.sites.state_machine import SiteStateMachine


@dataclass(frozen=True)
class Mutation:
    owner: type
    method_name: str
    old_source: str
    new_source: str

    @contextlib.contextmanager
    def patch_method(self):
        """Replace the method for the duration of the block. Raise `LookupError` if its source no longer matches."""
        method = getattr(self.owner, self.method_name)
        source = inspect.getsource(method)
        if source.count(self.old_source) != 1:
            raise LookupError(f"{method.__qualname__} must contain {self.old_source!r} exactly once.")
        namespace = dict(method.__globals__)
        exec(f"class Mutant:\n{source.replace(self.old_source, self.new_source)}", namespace)
        with mock.patch.object(self.owner, self.method_name, getattr(namespace["Mutant"], self.method_name)):
            yield


def _mutate_report_handler(old_source, new_source):
    return Mutation(CoordinatorStateMachine, "_handle_report", old_source, new_source)


def _mutate_history_check(new_source):
    old_source = "checkpoint.run_totals.get(welcome.recorded_run_id, -1) < welcome.recorded_event_count"
    return Mutation(SiteStateMachine, "_check_run_history", old_source, new_source)


MUTATIONS = {
    # Epochs.
    "a new epoch does not end the previous one": Mutation(
        Registry, "start_epoch", "self._delete_epoch(epoch.hello.name)", "pass"
    ),
    "a repeated hello gets a new welcome": Mutation(
        CoordinatorStateMachine, "_handle_hello", "epoch is None or epoch.hello != hello", "True"
    ),
    "a hello resets the record's levels": Mutation(
        Registry,
        "start_epoch",
        "self._delete_epoch(epoch.hello.name)",
        "self._delete_epoch(epoch.hello.name); record = self.records.get(epoch.hello.name); record and "
        "(self.counter.remove_share(record.share), record.share.levels.fill(0), self.counter.add_share(record.share), "
        "self.increment_versions())",
    ),
    "an unknown epoch gets no reply": _mutate_report_handler(
        "self._send_reply(route, encode_unknown_epoch(report.epoch))", "[]"
    ),
    "a site takes a welcome for another nonce": Mutation(
        SiteStateMachine, "_handle_welcome", "welcome.nonce != self._nonce", "self._nonce is None"
    ),
    "a site takes an ack for another epoch": Mutation(
        SiteStateMachine,
        "_handle_ack",
        "(ack.epoch, ack.sequence) != (epoch.id, epoch.sequence)",
        "ack.sequence != epoch.sequence",
    ),
    "a site takes a refusal for another epoch": Mutation(
        SiteStateMachine, "_handle_refusal", "!= (self._epoch.id if self._epoch else self._nonce)", "is None"
    ),
    "sites under one name do not back off": Mutation(
        SiteStateMachine, "_send_hello", "self._unacknowledged_epoch_count <= 1", "True"
    ),
    "a replacement has no precedence": Mutation(Epoch, "has_precedence", "return is_pending", "return False"),
    # Sequence numbers.
    "a repeated report is applied again": _mutate_report_handler(
        "if report.sequence == epoch.sequence and epoch.ack_frame:",
        "epoch.sequence -= report.sequence == epoch.sequence\n        if False:",
    ),
    "an earlier report is applied again": _mutate_report_handler("report.sequence != epoch.sequence + 1", "False"),
    "an ack is not repeated": _mutate_report_handler(
        "return self._send_reply(route, epoch.ack_frame, epoch.hello.name)", "return []"
    ),
    # Staleness.
    "silence does not make a site stale": Mutation(SiteRecord, "get_stale_time", "STALE_TIMEOUT", "math.inf"),
    "a restart does not make a site stale": Mutation(
        SiteRecord, "get_stale_time", "return -math.inf", "return math.inf if self.report_time is None else -math.inf"
    ),
    "an old report ends staleness": Mutation(SiteRecord, "get_stale_time", " or self.is_delayed", ""),
    "answers keep an outdated stale list": Mutation(ViewBuilder, "get_view", " or now >= self._expiry_time", ""),
    # Commits.
    "a site reports without a commit": Mutation(SiteStateMachine, "_send_report", "*self.request_commit(now), ", ""),
    "a site reports before its commit": Mutation(SiteStateMachine, "_send_report", "now))]", "now))][::-1]"),
    "an ack precedes its commit": _mutate_report_handler(
        "instructions += self._send_reply(", "instructions[:0] = self._send_reply("
    ),
    "a final report is not committed": Mutation(Registry, "close_site", "[CommitRecord(record)]", "[]"),
    "a new record is not committed": Mutation(
        Registry,
        "apply_snapshot",
        "previous is None or not previous.share.is_open or previous.run_id != record.run_id",
        "previous and (not previous.share.is_open or previous.run_id != record.run_id)",
    ),
    "a reopened record is not committed": Mutation(Registry, "apply_snapshot", " or not previous.share.is_open", ""),
    "a new run is not committed": Mutation(Registry, "apply_snapshot", " or previous.run_id != record.run_id", ""),
    "a retirement is not committed": Mutation(Registry, "retire_site", "CommitRecord(record), ", ""),
    "a removal is not committed": Mutation(Registry, "remove_site", "CommitRemoval(record), ", ""),
    # Restored and copied directories.
    "run histories are not compared": _mutate_history_check("False"),
    "only event totals are compared": _mutate_history_check("checkpoint.event_count < welcome.recorded_event_count"),
    "only run ids are compared": _mutate_history_check("welcome.recorded_run_id not in checkpoint.run_totals"),
    # Budgets.
    "a bound is claimed over budget": Mutation(
        ViewBuilder, "_build_model_view", "share_version == self._checked_share_version", "True"
    ),
    "grants ignore the row's budget": Mutation(RowBudgets, "review_grants", "<= budget_factors", "< np.inf"),
    "a removal ends no other epoch": Mutation(Registry, "remove_site", ", *self.get_open_names()", ""),
    "a replacement ends no other epoch": Mutation(
        Registry, "apply_snapshot", "(share.counts < previous.share.counts).any()", "False"
    ),
    # History.
    "a replaced site keeps its history": Mutation(
        CoordinatorStore, "_write_snapshot", "commit.is_replacement", "False"
    ),
    "a record takes inexact counts": Mutation(HistoryStore, "_select_latest", "reading.corrections is None", "True"),
    # Flushes.
    "a new combination waits": Mutation(FlushSchedule, "record_rows", "has_new_cell or gap", "gap"),
    "rows after an idle time wait": Mutation(FlushSchedule, "record_rows", " or gap >= self._idle_timeout", ""),
    "the end of a burst waits": Mutation(FlushSchedule, "get_deadline", "self._idle_timeout", "math.inf"),
    "a steady stream is never flushed": Mutation(FlushSchedule, "get_deadline", "self.steady_interval", "math.inf"),
    # Exact queries.
    "a read awaits no site": Mutation(ExactReads, "request_counts", "set(names)", "set()"),
    "a read takes a snapshot that predates it": Mutation(
        ExactReads, "handle_snapshot", "epoch.read_number", "self.number"
    ),
    "a read takes a reply to an earlier one": Mutation(
        ExactReads, "request_counts", "self.number += 1", "self.number += not self._requests"
    ),
    "a reading outlives its record": Mutation(
        ExactReads, "handle_snapshot", "not self._requests", "not self._requests or epoch.hello.name in self._readings"
    ),
    "a read never times out": Mutation(ExactReads, "get_deadline", "request.deadline", "math.inf"),
    "a site replies before its commit": Mutation(SiteStateMachine, "_handle_read", "*self.request_commit(now), ", ""),
    "an exact answer ignores retired sites": Mutation(
        RequestHandler, "_create_exact_view", "reading.corrections is None", "True"
    ),
    "epsilon 0 ignores retired sites": Mutation(
        ViewBuilder,
        "_build_model_view",
        "counter.variances.any()",
        "any(record.share.levels.any() for record in self._registry.records.values() if record.share.is_open)",
    ),
}

# Only schedules with a half-life can detect these.
HALF_LIFE_MUTATIONS = {
    # Ticks.
    "a tick is not committed": Mutation(TickScheduler, "_apply_ticks", "CommitTick(self.tick), ", ""),
    "a tick ends no epoch": Mutation(TickScheduler, "handle_timer", " + self._end_outdated_epochs(names, 1)", ""),
    "a tick ends epochs before their snapshots": Mutation(
        TickScheduler, "_end_outdated_epochs", "epochs[name].sequence >= SNAPSHOT_SEQUENCE", "name in records"
    ),
    "answers ignore a tick": Mutation(TickScheduler, "_apply_ticks", "self._registry.increment_versions()", "pass"),
    "missed ticks are not applied": Mutation(CoordinatorStore, "resume_ticks", "int(age / interval)", "0"),
    "a clock step reverses ticks": Mutation(CoordinatorStore, "resume_ticks", "if age < 0:", "if False:"),
    "a restart begins a new tick": Mutation(
        CoordinatorStore, "resume_ticks", "now - age", "now - age + age % interval"
    ),
    # Ages.
    "late events are dated by their arrival": Mutation(TickScheduler, "is_late", "count_time is None", "True"),
    "a site's weights do not decay": Mutation(
        SiteWeights, "confirm_pending", "self.position - self.confirmed_position", "0"
    ),
    "a site's downtime is ignored": Mutation(SiteWeights, "add_downtime", "max(seconds, 0)", "0"),
    "a site mixes two coordinators' clocks": Mutation(
        SiteWeights, "synchronize_clock", "clock_id != self.clock_id", "False"
    ),
    "a snapshot lowers weights": Mutation(DecayingCounter, "_merge_weights", "weights(previous)", "weights(share)"),
    # Weights.
    "a tick does not decay variances": Mutation(
        DecayingCounter, "advance_to_tick", "variances, weight**2", "variances, 1"
    ),
    "a tick does not decay corrections": Mutation(
        DecayingCounter, "advance_to_tick", "_weighted_corrections, weight", "_weighted_corrections, 1"
    ),
    "covered counts get the snapshot's tick": Mutation(
        DecayingCounter, "weigh_counts", "np.minimum(counts, bucket_ends)", "reported_counts"
    ),
    "a backlog gets the previous tick": Mutation(
        DecayingCounter, "weigh_counts", "np.minimum(counts, bucket_ends)", "counts"
    ),
    "a share changes its tick with levels": Mutation(
        DecayingCounter, "_add_event_count", " and not share.levels.any()", ""
    ),
    "a replacement inherits ages": Mutation(
        SiteRecord, "is_extension_of", "self.incarnation == previous.incarnation and ", ""
    ),
    "a removal leaves its rounding errors": Mutation(
        DecayingCounter, "remove_share", "super().remove_share(share)", "return self._accumulate_share(share, -1)"
    ),
    "budgets are not weighted": Mutation(
        DecayingCounter, "_compute_grant_limits", "self._weighted_totals[cells]", "self._reported_totals[cells]"
    ),
}
