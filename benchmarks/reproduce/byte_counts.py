"""Bytes that the production codec sends, and bytes that shipping the events themselves would take."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow
import pyarrow.parquet

from benchmarks.reproduce.cache import cache_result
from benchmarks.reproduce.replay import open_cluster
from benchmarks.reproduce.scenarios import PAPER_SITE_COUNT, create_scenario
from benchmarks.reproduce.streams import iterate_event_blocks
from streambn.networks.inference.scoring import Scorer
from streambn.networks.network import Codes
from streambn.simulation.in_process import simulate_in_process

_COMPRESSION_LEVEL = 9
_SAMPLED_FLUSH_COUNT = 10


@dataclass(frozen=True)
class ByteCount:
    """Traffic in both directions. `total_bytes` includes `handshake_bytes`, most of which is the network."""

    total_bytes: int
    handshake_bytes: int
    updates: int
    frame_count: int


@cache_result
def measure_wire_bytes(
    network_name: str, event_counts: Sequence[int], allocation: str, flush_size: int, site_count: int = PAPER_SITE_COUNT
) -> list[ByteCount]:
    """Return the traffic of the production state machines at each of the increasing `event_counts`."""
    scenario = create_scenario(network_name, event_counts, allocation, site_count, flush_size)
    handshake = open_cluster(scenario).coordinator.traffic
    return [
        ByteCount(
            result.bytes_up + result.bytes_down,
            handshake.bytes_up + handshake.bytes_down,
            result.updates_up + result.updates_down,
            result.frame_count,
        )
        for result in simulate_in_process(scenario, lambda event_count: None)
    ]


@cache_result
def measure_parquet_bytes(network_name: str, event_count: int) -> int:
    """Return the size of one Parquet file with all events."""
    scenario = create_scenario(network_name, [event_count])
    return compute_parquet_size(codes for codes, _, _ in iterate_event_blocks(scenario))


@cache_result
def estimate_parquet_flush_bytes(network_name: str, event_count: int, flush_size: int) -> int:
    """Return the total size of one Parquet file per flush, extrapolated from a sample of flushes."""
    flush_size = min(flush_size, math.ceil(event_count / PAPER_SITE_COUNT))
    codes = _sample_codes(network_name, _SAMPLED_FLUSH_COUNT * flush_size)
    sampled_bytes = sum(compute_parquet_size([part]) for part in np.split(codes, _SAMPLED_FLUSH_COUNT))
    return round(sampled_bytes * event_count / len(codes))


@cache_result
def estimate_entropy_bytes(network_name: str, event_count: int) -> float:
    """Return the entropy of one event from a sample. No lossless encoding of the events is smaller on average."""
    truth = create_scenario(network_name, [event_count]).truth
    log_probabilities = Scorer(truth.network, truth.cpds).compute_log_probabilities(
        _sample_codes(network_name, event_count)
    )
    return -float(log_probabilities.mean()) / math.log(256)


def compute_parquet_size(blocks: Iterable[Codes]) -> int:
    """Return the size of a small Parquet file: state codes, short column names, no statistics, and Zstandard."""
    table = pyarrow.concat_tables(
        pyarrow.table({str(variable): column for variable, column in enumerate(codes.T)}) for codes in blocks
    )
    sink = pyarrow.MockOutputStream()
    pyarrow.parquet.write_table(
        table,
        sink,
        compression="zstd",
        compression_level=_COMPRESSION_LEVEL,
        write_statistics=False,
        store_schema=False,
        max_rows_per_page=len(table),
    )
    return int(sink.size())


def _sample_codes(network_name: str, event_count: int) -> Codes:
    return np.concatenate([codes for codes, _, _ in iterate_event_blocks(create_scenario(network_name, [event_count]))])
