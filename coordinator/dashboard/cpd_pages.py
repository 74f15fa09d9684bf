"""One page of a variable's CPD rows."""

import math

import numpy as np

from streambn.networks.network import FloatArray, Network

_MAX_PAGE_ROWS = 12
_MAX_PAGE_CELLS = 120


def describe_cpd_page(
    network: Network, variable: int, cpds: FloatArray, counts: FloatArray, fixed_codes: dict[int, int], page: int
) -> dict[str, object]:
    """Describe the rows whose parents have `fixed_codes`. A `page` past the end gives the last page."""
    parents = network.parent_indices[variable]
    state_count = network.state_counts[variable]
    parent_codes = [
        range(fixed_codes[parent], fixed_codes[parent] + 1)
        if parent in fixed_codes
        else range(network.state_counts[parent])
        for parent in parents
    ]
    row_count = math.prod(map(len, parent_codes))
    page_size = int(np.clip(_MAX_PAGE_CELLS // state_count, 1, _MAX_PAGE_ROWS))
    page = min(page, (row_count - 1) // page_size)

    def describe_row(index: int) -> dict[str, object]:
        parent_states: list[str] = []
        start, stride = int(network.cell_offsets[variable]), state_count
        for parent, codes in zip(reversed(parents), reversed(parent_codes), strict=True):
            index, remainder = divmod(index, len(codes))
            parent_states.insert(0, network.states[network.variables[parent]][codes[remainder]])
            start += stride * codes[remainder]
            stride *= network.state_counts[parent]
        cells = slice(start, start + state_count)
        return {"given": parent_states, "probabilities": cpds[cells].tolist(), "count": float(counts[cells].sum())}

    rows = [describe_row(index) for index in range(row_count)[page * page_size : (page + 1) * page_size]]
    return {"page": page, "page_size": page_size, "row_count": row_count, "rows": rows}
