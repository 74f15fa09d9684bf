"""A site's side of a change of network. The readers follow later than the counts, so each batch names its version."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from streambn.events.batches import CountedBatch
from streambn.networks.migration.conversion import Migration
from streambn.networks.network import FloatArray


def convert_batch(batch: CountedBatch, migrations: Sequence[Migration]) -> CountedBatch:
    """Convert `batch` through those `migrations` of the current run that followed its counting."""
    for migration in migrations[batch.version :]:
        counts, totals = migration.convert_cells(batch.counts), batch.imputed_totals
        totals = None if totals is None else migration.convert_imputed_totals(totals, counts)
        batch = replace(batch, counts=counts, imputed_totals=totals, window=None)
    return batch


def convert_weight_vector(migration: Migration, vector: FloatArray) -> FloatArray:
    return np.append(migration.convert_cells(vector[:-2]), vector[-2:])
