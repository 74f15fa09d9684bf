"""The counts of a site, or a sum of them, as one vector: the event count, the cells, and the imputed totals."""

import zlib
from collections.abc import Sequence

import numpy as np

from streambn.counters.readings import Reading
from streambn.networks.counts import Counts
from streambn.networks.migration.conversion import Migration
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


def pack_vector(vector: IntArray, version: int = 0) -> bytes:
    """Compress the byte planes: every entry's lowest byte, then every entry's second byte, and so on.

    The network's `version` follows the compressed data, unless it is 0.
    """
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    data = compressor.compress(vector.astype("<i8").view(np.uint8).reshape(-1, 8).T.tobytes()) + compressor.flush()
    return data + version.to_bytes(4 * bool(version))


def unpack_vector(data: bytes, migrations: Sequence[Migration] = ()) -> IntArray:
    """Return the vector for the network that results from all `migrations`."""
    decompressor = zlib.decompressobj()
    vector = np.frombuffer(decompressor.decompress(data), np.uint8).reshape(8, -1).T.copy().view("<i8").ravel()
    for migration in migrations[int.from_bytes(decompressor.unused_data) :]:
        cell_end = 1 + migration.old.cell_count
        counts = migration.convert_cells(vector[1:cell_end])
        vector = np.concatenate([vector[:1], counts, migration.convert_imputed_totals(vector[cell_end:], counts)])
    return vector
