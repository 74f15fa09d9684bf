"""The test at a node, which the driver, the workers and the model all apply.

Branch 0 takes missing cells. A categorical test has the branch v + 1 for state v. A numeric test with the threshold t
has branch 1 for the bins up to t, and branch 2 for the higher ones.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streambn.learners.schema.definition import NumericColumn, Schema
from streambn.networks.network import IntArray

NO_COLUMN = -1
NO_THRESHOLD = -1

_NUMERIC_BRANCH_COUNT = 3
# With more possible keys than this for each given one, sorting is faster than a dense table.
_MAX_DENSE_SIZE_RATIO = 16


def find_branches(codes: NDArray[Any], thresholds: NDArray[Any]) -> NDArray[Any]:
    """Return the branch of each state code under the test with the corresponding threshold."""
    numeric_branches = (codes >= 0).view(np.int8) + (codes > thresholds).view(np.int8)
    return np.where(thresholds == NO_THRESHOLD, codes + 1, numeric_branches)


def compute_branch_offsets(schema: Schema, columns: IntArray) -> IntArray:
    """Number the branches of all nodes consecutively. Return each node's first number, and then the total."""
    counts = [_NUMERIC_BRANCH_COUNT if isinstance(c, NumericColumn) else c.state_count + 1 for c in schema.columns]
    return np.concatenate([[0], np.cumsum(np.array([*counts, 0])[columns])])


def sum_by_key(keys: IntArray, key_count: int, counts: IntArray | None = None) -> tuple[IntArray, IntArray]:
    """Return the distinct `keys`, which are below `key_count`, and for each the sum of its `counts` or its frequency.

    >>> [array.tolist() for array in sum_by_key(np.array([7, 2, 7]), 1000, np.array([1, 2, 3]))]
    [[2, 7], [2, 4]]
    """
    if key_count > _MAX_DENSE_SIZE_RATIO * len(keys):
        distinct_keys, indices = np.unique(keys, return_inverse=True)
        return distinct_keys, np.bincount(indices, counts).astype(np.int64, copy=False)
    sums = np.bincount(keys, counts)
    distinct_keys = (sums != 0).nonzero()[0]
    return distinct_keys, sums[distinct_keys].astype(np.int64, copy=False)
