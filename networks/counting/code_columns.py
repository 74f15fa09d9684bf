"""Column-wise access to large batches of state codes."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from streambn.networks.network import Codes, IntArray, Network

_MAX_CHUNK_EVENTS = 2**16
_MAX_CHUNK_ENTRIES = 2**25
_TRANSPOSE_BLOCK_ENTRIES = 2**16


def select_integer_dtype(max_value: int) -> np.dtype[np.signedinteger]:
    """Return the narrowest signed integer dtype that holds `max_value`."""
    return np.min_scalar_type(-max_value - 1)


def select_code_dtype(network: Network) -> np.dtype[np.signedinteger]:
    """Return the narrowest dtype that holds every state code of `network`."""
    return select_integer_dtype(max(network.state_counts) - 1)


def select_chunk_event_count(network: Network, max_entries: int = _MAX_CHUNK_ENTRIES) -> int:
    """Return the number of events to process at once: many enough to amortise NumPy calls, in bounded memory."""
    return min(_MAX_CHUNK_EVENTS, max_entries // network.variable_count)


def iterate_column_chunks(network: Network, codes: Codes, max_entries: int = _MAX_CHUNK_ENTRIES) -> Iterator[Codes]:
    """Yield consecutive chunks of `codes`, transposed so that each variable is one contiguous, narrow row."""
    dtype = select_code_dtype(network)
    chunk_event_count = select_chunk_event_count(network, max_entries)
    # Transposing in blocks keeps the strided reads within the CPU cache.
    block_event_count = max(64, _TRANSPOSE_BLOCK_ENTRIES // network.variable_count)
    for chunk_start in range(0, len(codes), chunk_event_count):
        chunk = codes[chunk_start : chunk_start + chunk_event_count]
        if chunk.strides[0] == chunk.itemsize:
            yield chunk.T.astype(dtype, copy=False)
            continue
        columns = np.empty(chunk.shape[::-1], dtype=dtype)
        for start in range(0, len(chunk), block_event_count):
            block = slice(start, start + block_event_count)
            columns[:, block] = chunk[block].astype(dtype, copy=False).T
        yield columns


def compute_joint_indices(columns: Codes, variables: Sequence[int], shape: Sequence[int]) -> Codes:
    """Return each event's flat index into a C-ordered table of `shape`, whose axes are `variables`."""
    indices: Codes = columns[variables[0]].astype(select_integer_dtype(math.prod(shape)))
    for variable, state_count in zip(variables[1:], shape[1:], strict=True):
        indices *= state_count
        indices += columns[variable]
    return indices


def enumerate_ranges(lengths: IntArray) -> tuple[IntArray, IntArray]:
    """Return the range and the position within it of each element of consecutive ranges with these lengths."""
    owners = np.arange(len(lengths)).repeat(lengths)
    return owners, np.arange(len(owners)) - (np.cumsum(lengths) - lengths)[owners]
