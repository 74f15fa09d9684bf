"""A weight vector in a message: doubles for the cells of a snapshot, and for the vector's two totals."""

import numpy as np

from streambn.errors import ProtocolError
from streambn.networks.network import FloatArray, IntArray


def encode_weights(vector: FloatArray, cells: IntArray) -> bytes:
    values: FloatArray = vector[np.append(cells, [-2, -1])]
    return values.astype("<f8").tobytes()


def decode_weights(data: bytes, cells: IntArray, cell_count: int) -> FloatArray:
    """Return the weight vector, with zeros outside `cells`, or raise `ProtocolError`."""
    if len(data) != 8 * (len(cells) + 2):
        raise ProtocolError(f"Invalid message: `weights` has {len(data)} bytes for {len(cells)} cells.")
    vector = np.zeros(cell_count + 2)
    vector[np.append(cells, [-2, -1])] = np.frombuffer(data, "<f8")
    if not (np.isfinite(vector) & (vector >= 0)).all():
        raise ProtocolError("Invalid message: `weights` must be finite and non-negative.")
    return vector
