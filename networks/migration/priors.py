"""The old model, expressed as CPDs of the new network."""

import numpy as np

from streambn.networks.cpds import compute_cpds, compute_row_totals, get_cpd_rows, get_row_layout
from streambn.networks.inference.scoring import Scorer
from streambn.networks.migration.conversion import Migration, Origin
from streambn.networks.migration.plan import RESTART_PRIOR_EVENTS
from streambn.networks.network import MISSING_CODE, FloatArray, IntArray

# Added to each old CPD entry, so that no parent configuration is impossible.
_SMOOTHING = 1e-9
_MAX_CHUNK_ENTRIES = 2**22


def project_cpds(migration: Migration, old_cpds: FloatArray) -> FloatArray:
    """Return CPDs for the new network. Those of restarted families are inferred, and a new variable's are uniform."""
    old, new = migration.old, migration.new
    scorer = Scorer(old, compute_cpds(old, old_cpds + _SMOOTHING))
    values = migration.convert_cells(old_cpds)
    for variable, origin in enumerate(migration.origins):
        if origin and migration.source_families[variable] is None:
            rows = get_cpd_rows(new, values, variable)
            chunk_size = max(1, _MAX_CHUNK_ENTRIES // max(old.variable_count, len(origin.targets)))
            for start in range(0, len(rows), chunk_size):
                configurations = np.arange(start, min(start + chunk_size, len(rows)))
                posteriors = _infer_rows(migration, scorer, variable, origin, configurations)
                for probabilities, targets in zip(posteriors, origin.targets, strict=True):
                    rows[np.ix_(configurations, np.array(targets, int))] += probabilities[:, None] / max(
                        len(targets), 1
                    )
    return compute_cpds(new, values)


def compute_restart_prior(migration: Migration, old_cpds: FloatArray, old_prior: FloatArray) -> FloatArray:
    """Return the pseudo-counts of the families that this migration restarts, and that earlier ones did."""
    new = migration.new
    prior = migration.convert_cells(old_prior)
    # A sum of rows is worth no more than one row.
    scales = RESTART_PRIOR_EVENTS / np.maximum(compute_row_totals(new, prior), RESTART_PRIOR_EVENTS)
    prior *= scales.repeat(get_row_layout(new).lengths)
    cells = new.select_cells(variable for variable, source in enumerate(migration.source_families) if source is None)
    prior[cells] = RESTART_PRIOR_EVENTS * project_cpds(migration, old_cpds)[cells]
    return prior


def _infer_rows(
    migration: Migration, scorer: Scorer, variable: int, origin: Origin, configurations: IntArray
) -> FloatArray:
    """Return the old model's P(old state | configuration), with a row per state. An intractable column is 0."""
    new = migration.new
    codes = np.full((len(configurations), migration.old.variable_count), MISSING_CODE, np.int32)
    for parent in reversed(new.parent_indices[variable]):
        configurations, parent_codes = np.divmod(configurations, new.state_counts[parent])
        if parent_origin := migration.origins[parent]:
            sources: list[list[int]] = [[] for _ in range(new.state_counts[parent])]
            for old_code, targets in enumerate(parent_origin.targets):
                for code in targets:
                    sources[code].append(old_code)
            old_codes = np.array([one[0] if len(one) == 1 else MISSING_CODE for one in sources])
            codes[:, parent_origin.variable] = old_codes[parent_codes]
    posteriors: FloatArray = np.concatenate(list(scorer.iterate_posteriors(codes, origin.variable)), axis=1)
    return np.where(np.isnan(posteriors), 0.0, posteriors)
