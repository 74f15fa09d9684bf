"""The sites' records and epochs, and the counter that sums them."""

import logging
import math
from collections import defaultdict
from collections.abc import Iterable

import numpy as np

from streambn.answers import Traffic
from streambn.coordinator import admission
from streambn.coordinator.instructions import CommitRecord, CommitRemoval, Instruction, SendFrame
from streambn.coordinator.records import Epoch, SiteRecord
from streambn.counters.interfaces import Aggregator, Update
from streambn.counters.readings import Reading
from streambn.counters.shares import Share, WeightedCounts
from streambn.errors import NameMatchError, ProtocolError, format_names, format_suggestion, quote_text
from streambn.limits import MAX_SITES
from streambn.networks.network import FloatArray, IntArray, Network
from streambn.protocol.codec import encode_message
from streambn.protocol.integer_codec import decode_sparse_values
from streambn.protocol.reports import STALE_TIMEOUT, UNKNOWN_EPOCH, Hello, Refusal, Report
from streambn.protocol.weight_codec import decode_weights

logger = logging.getLogger(__name__)


def encode_unknown_epoch(epoch_id: int) -> bytes:
    return encode_message(Refusal(UNKNOWN_EPOCH, "The epoch has ended.", epoch_id))


class Registry:
    """Every change to a record passes through this class, which keeps the counter equal to the records' sum."""

    def __init__(
        self,
        network: Network,
        counter: Aggregator,
        records: Iterable[SiteRecord],
        removed_incarnations: set[int],
        network_version: int = 0,
    ) -> None:
        self.network = network
        self._network_version = network_version
        self.counter = counter
        self.records: dict[str, SiteRecord] = {}
        self.epochs_by_id: dict[int, Epoch] = {}
        self.epochs_by_name: dict[str, Epoch] = {}
        # Each site's bytes since the coordinator started, over all its epochs.
        self.site_traffic: defaultdict[str, Traffic] = defaultdict(Traffic)
        # These grow with each change to any record, and with each change to the estimates.
        self.record_version = self.count_version = 0
        # This grows with each change to the estimates other than an update, which cannot exceed a budget.
        self.share_version = 0
        # This grows whenever a record's stale time may have changed, unless it moved from the future to a later time.
        self.staleness_version = 0
        self.event_count = 0
        self.imputed_totals = np.zeros(network.variable_count, np.int64)
        self._removed_incarnations = removed_incarnations
        self._cell_variables = np.repeat(np.arange(network.variable_count), np.diff(network.cell_offsets))
        self._variable_totals: dict[str, FloatArray] = {}
        self._changed_names: dict[str, None] = {}
        for record in records:
            counter.add_share(record.share)
            self._add_record(record)

    def check_hello(self, hello: Hello) -> None:
        admission.check_hello(hello, self.network, self.records, self._removed_incarnations)

    def start_epoch(self, epoch: Epoch) -> None:
        """Make `epoch` its site's only epoch."""
        self._delete_epoch(epoch.hello.name)
        if len(self.epochs_by_id) >= 2 * MAX_SITES:
            self._delete_unused_epochs()
        self.epochs_by_id[epoch.id] = self.epochs_by_name[epoch.hello.name] = epoch

    def end_epochs(self, names: Iterable[str]) -> list[Instruction]:
        """End these sites' epochs, and tell them so. A site that misses this learns it at its next report."""
        epochs = [self._delete_epoch(name) for name in names]
        return [SendFrame(epoch.route, encode_unknown_epoch(epoch.id)) for epoch in epochs if epoch]

    def get_open_names(self) -> list[str]:
        return [name for name, record in self.records.items() if record.share.is_open]

    def apply_snapshot(self, epoch: Epoch, report: Report, update: Update, now: float) -> list[Instruction]:
        """Replace the site's record with exact counts."""
        hello = epoch.hello
        share = Share.create_exact(np.zeros(self.network.cell_count, np.int64), epoch.seed)
        counts = share.compute_increments(*update, is_exact=True)
        self._check_variable_totals(self._sum_by_variable(update.cells, counts), report.event_count)
        # Another site may have claimed a source since the hello.
        admission.check_claims(hello, self.records)
        previous = self.records.get(hello.name)
        if previous is None:
            admission.check_capacity(self.network, self.records)
        share.counts[update.cells] = counts
        if report.weights is not None:
            weights = decode_weights(report.weights, update.cells, self.network.cell_count)
            # No weight exceeds 1, other than by rounding.
            np.minimum(weights, np.append(share.counts, 2 * [report.event_count]), out=weights)
            share.weighted = WeightedCounts(int(epoch.position), weights[:-2], *weights[-2:].tolist())
        record = SiteRecord(
            name=hello.name,
            incarnation=hello.incarnation,
            run_id=hello.run_id,
            host=hello.host,
            state_directory=hello.state_directory,
            event_count=report.event_count,
            rejected_count=report.rejected_count,
            share=share,
            claims=hello.claims,
            held_file_count=report.held_file_count,
            network_version=self._network_version,
            imputed_totals=self._compute_imputed_totals(report, None),
            report_time=now,
        )
        is_extension = previous is not None and record.is_extension_of(previous)
        if previous and is_extension:
            self.counter.apply_snapshot(share, record.event_count - previous.event_count, previous.share)
        else:
            if previous:
                self.counter.remove_share(previous.share)
            self.counter.apply_snapshot(share, record.event_count)
        if previous:
            self._subtract_totals(previous)
        if not (previous and now < previous.get_stale_time() < math.inf):
            self.staleness_version += 1
        self._add_record(record)
        self._changed_names[record.name] = None

        is_replacement = previous is not None and previous.incarnation != record.incarnation
        if previous and is_replacement:
            logger.info("Site %r replaced its record of %s events.", record.name, f"{previous.event_count:,}")
        instructions: list[Instruction] = []
        # After a crash, the stored record must still list the site as open and still identify its latest run.
        if previous is None or not previous.share.is_open or previous.run_id != record.run_id:
            logger.info("Site %r is open with %s events.", record.name, f"{record.event_count:,}")
            instructions.append(CommitRecord(record, is_snapshot=True, is_replacement=is_replacement))
        elif previous and previous.claims != record.claims:
            instructions.append(CommitRecord(record))
        # A replacement may also lower the budgets with equal counts, if it has lower weights.
        if previous and not is_extension and (report.weights or (share.counts < previous.share.counts).any()):
            instructions += self.end_epochs(name for name in self.get_open_names() if name != record.name)
        return instructions

    def apply_update(self, name: str, report: Report, update: Update, now: float) -> IntArray:
        """Add an update to the site's record, and return the increments of its cells."""
        record, cells = self.records[name], update.cells
        increments = record.share.compute_increments(*update, is_exact=report.is_final)
        if report.event_count < record.event_count:
            raise ProtocolError(f"Invalid report: event_count fell from {record.event_count} to {report.event_count}.")
        imputed_totals = self._compute_imputed_totals(report, record.imputed_totals)
        if cells.size:
            variable_totals = self._variable_totals[name] + self._sum_by_variable(cells, increments)
            self._check_variable_totals(variable_totals, report.event_count)
            self._variable_totals[name] = variable_totals
            self.count_version += 1
        self.counter.apply_update(record.share, cells, increments, report.event_count - record.event_count)
        if cells.size or (report.event_count, report.rejected_count) != (record.event_count, record.rejected_count):
            self._changed_names[name] = None
        self.staleness_version += now >= record.get_stale_time()
        self.event_count += report.event_count - record.event_count
        record.event_count, record.rejected_count, record.report_time = report.event_count, report.rejected_count, now
        record.held_file_count = report.held_file_count
        if imputed_totals is not None:
            self.imputed_totals += imputed_totals - (0 if record.imputed_totals is None else record.imputed_totals)
            record.imputed_totals, self._changed_names[name] = imputed_totals, None
            self.count_version += 1
        self.record_version += 1
        return increments

    def create_reading(self, name: str, cells: IntArray, counts: IntArray, event_count: int) -> Reading:
        """Validate and weigh exact `counts` of `cells` that extend the site's record, which stays as it is."""
        record = self.records[name]
        self._check_variable_totals(self._sum_by_variable(cells, counts), event_count)
        if (counts < record.share.counts[cells]).any():
            raise ProtocolError("Invalid reply: a count is below the reported one.")
        weighted = self.counter.weigh_counts(record.share, cells, counts, event_count - record.event_count)
        return Reading(counts, event_count, weighted, imputed_totals=record.imputed_totals)

    def record_report_delay(self, epoch: Epoch, now: float) -> None:
        """Keep the site stale if the report just applied may be old, as one repeated through an outage is."""
        self.records[epoch.hello.name].is_delayed = is_delayed = now >= epoch.reply_time + STALE_TIMEOUT
        self.staleness_version += is_delayed
        epoch.reply_time = now

    def close_site(self, name: str, *, has_failed: bool) -> list[Instruction]:
        """Free the budget of a site whose exact counts have just been applied."""
        record = self.records[name]
        record.has_failed = has_failed
        self._close_share(record, is_exact=True)
        logger.info("Site %r %s with %s events.", name, "failed" if has_failed else "closed", f"{record.event_count:,}")
        return [CommitRecord(record)]

    def retire_site(self, name: str) -> list[Instruction]:
        """Stop expecting reports. The site keeps its levels, because its exact counts are unknown."""
        record = self.get_record(name)
        if not record.share.is_open and not record.has_failed:
            return []
        record.is_retired, record.has_failed = True, False
        self._close_share(record, is_exact=False)
        logger.info("Site %r was retired.", name)
        return [CommitRecord(record), *self.end_epochs([name])]

    def remove_site(self, name: str) -> list[Instruction]:
        """Drop a site's counts. Every budget falls with them, so every open site starts again at level 0."""
        record = self.get_record(name)
        self.counter.remove_share(record.share)
        del self.records[name], self._variable_totals[name]
        self._subtract_totals(record)
        self.staleness_version += 1
        self._changed_names.pop(name, None)
        self.site_traffic.pop(name, None)
        self._removed_incarnations.add(record.incarnation)
        self.increment_versions()
        logger.info("Site %r was removed with %s events.", name, f"{record.event_count:,}")
        return [CommitRemoval(record), *self.end_epochs([name, *self.get_open_names()])]

    def get_record(self, name: str) -> SiteRecord:
        if name not in self.records:
            known_sites = f"The sites are {format_names(self.records)}." if self.records else "It has no sites."
            raise NameMatchError(
                f"The coordinator has no site {quote_text(name)}.{format_suggestion(name, self.records)} {known_sites}"
            )
        return self.records[name]

    def pop_changed_record(self) -> SiteRecord | None:
        """Return the record that has waited longest to be stored, if any."""
        name = next(iter(self._changed_names), None)
        if name is None:
            return None
        del self._changed_names[name]
        return self.records[name]

    def increment_versions(self) -> None:
        self.share_version += 1
        self.record_version += 1
        self.count_version += 1

    def _add_record(self, record: SiteRecord) -> None:
        self.records[record.name] = record
        self.event_count += record.event_count
        self.imputed_totals += 0 if record.imputed_totals is None else record.imputed_totals
        self._variable_totals[record.name] = self._sum_by_variable(slice(None), record.share.counts)
        self.increment_versions()

    def _subtract_totals(self, record: SiteRecord) -> None:
        self.event_count -= record.event_count
        self.imputed_totals -= 0 if record.imputed_totals is None else record.imputed_totals

    def _compute_imputed_totals(self, report: Report, previous_totals: IntArray | None) -> IntArray | None:
        """Return the site's totals after `report`, or None if it has no increments."""
        if report.imputed_increments is None:
            return None
        totals = decode_sparse_values(report.imputed_increments, self.network.variable_count)
        totals += 0 if previous_totals is None else previous_totals
        if totals.max() > report.event_count:
            raise ProtocolError(f"Invalid report: an imputed total exceeds event_count ({report.event_count}).")
        return totals

    def _close_share(self, record: SiteRecord, *, is_exact: bool) -> None:
        self.counter.close_share(record.share, is_exact=is_exact)
        self.staleness_version += 1
        self.increment_versions()

    def _delete_epoch(self, name: str) -> Epoch | None:
        epoch = self.epochs_by_name.pop(name, None)
        if epoch:
            del self.epochs_by_id[epoch.id]
        return epoch

    def _delete_unused_epochs(self) -> None:
        """Bound the memory of hellos under new names that no snapshot follows."""
        for name in [name for name in self.epochs_by_name if name not in self.records]:
            self._delete_epoch(name)
            self.site_traffic.pop(name, None)

    def _sum_by_variable(self, cells: IntArray | slice, counts: IntArray) -> FloatArray:
        # Floating point cannot overflow, and is exact for every valid total.
        totals = np.bincount(self._cell_variables[cells], counts, self.network.variable_count)
        return totals.astype(np.float64, copy=False)

    @staticmethod
    def _check_variable_totals(variable_totals: FloatArray, event_count: int) -> None:
        if variable_totals.max() > event_count:
            raise ProtocolError(f"Invalid report: a variable's counts exceed event_count ({event_count}).")
