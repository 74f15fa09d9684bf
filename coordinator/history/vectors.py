"""The counts of a site, or a sum of them, as one vector: the event count, the cells, and the imputed totals."""

import zlib

import numpy as np

from streambn.counters.readings import Reading
from streambn.networks.counts import Counts
from streambn.networks.network import FloatArray, IntArray, Network


def create_zero_vector(network: Network) -> IntArray:
    return np.zeros(1 + network.cell_count + network.variable_count, np.int64)


def convert_reading(network: Network, reading: Reading) -> IntArray:
    """Convert a reading of all cells."""
    vector = create_zero_vector(network)
    vector[0], vector[1 : 1 + network.cell_count] = reading.event_count, reading.counts
    if reading.imputed_totals is not None:
        vector[1 + network.cell_count :] = reading.imputed_totals
    return vector


def convert_to_counts(network: Network, vector: IntArray, pseudo_counts: FloatArray) -> Counts:
    cell_end = 1 + network.cell_count
    return Counts(network, int(vector[0]), vector[1:cell_end], np.maximum(vector[cell_end:], 0), pseudo_counts)


def is_extension(network: Network, vector: IntArray, previous: IntArray) -> bool:
    """Return whether neither the event count nor any cell of `vector` is below that of `previous`."""
    return bool((vector >= previous)[: 1 + network.cell_count].all())


def pack_vector(vector: IntArray) -> bytes:
    """Compress the byte planes: every entry's lowest byte, then every entry's second byte, and so on."""
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    return compressor.compress(vector.astype("<i8").view(np.uint8).reshape(-1, 8).T.tobytes()) + compressor.flush()


def unpack_vector(data: bytes) -> IntArray:
    return np.frombuffer(zlib.decompress(data), np.uint8).reshape(8, -1).T.copy().view("<i8").ravel()
