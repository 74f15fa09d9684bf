"""The conversion of a site's record, which then answers for the site until its next snapshot."""

from collections import Counter
from dataclasses import replace

import numpy as np

from streambn.coordinator.records import SiteRecord
from streambn.counters.coordinator_counter import select_share_error
from streambn.counters.shares import Share, TrackingError
from streambn.networks.migration.conversion import Migration


def convert_record(migration: Migration, record: SiteRecord) -> SiteRecord:
    """Buckets do not survive a conversion, so the new share has no levels and inherits their errors instead."""
    old_share = record.share
    share = Share.create_exact(migration.convert_cells(old_share.counts), old_share.seed, is_open=old_share.is_open)
    if old_share.weighted:
        share.weighted = replace(old_share.weighted, counts=migration.convert_cells(old_share.weighted.counts))
    cells, error = select_share_error(old_share)
    if cells.size:
        corrections, variances = np.zeros((2, migration.old.cell_count), np.int64)
        corrections[cells], variances[cells] = error
        # Families with one source have correlated errors. By Cauchy-Schwarz, k times their variances covers that.
        use_counts = Counter(migration.source_families)
        factors = np.repeat([use_counts[one] for one in migration.source_families], np.diff(migration.new.cell_offsets))
        variances = migration.convert_cells(variances) * factors
        if variances.any():
            share.inherited_error = TrackingError(migration.convert_cells(corrections), variances)
    renames = migration.get_renames()
    unobserved_variables = [renames[name] for name in record.unobserved_variables if name in renames]
    totals = (
        None if record.imputed_totals is None else migration.convert_imputed_totals(record.imputed_totals, share.counts)
    )
    return replace(record, share=share, imputed_totals=totals, unobserved_variables=unobserved_variables)
