"""The binary form of a network, its CPDs and its counts, for messages and checkpoints. Decoding validates its input."""

import zlib
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from streambn.errors import NetworkError, quote_text
from streambn.limits import MAX_MESSAGE_BYTES, check_limit
from streambn.networks.counts import Counts
from streambn.networks.cpds import validate_cpds
from streambn.networks.network import FloatArray, Network
from streambn.networks.variable_settings import VariableSettings

_CPD_DTYPE = np.dtype("<f8")


class _Variable(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    name: str
    states: tuple[str, ...]
    parent_indices: tuple[int, ...]
    settings: VariableSettings | None = None


def serialize_network(network: Network) -> bytes:
    """Encode `network` as a MessagePack array of [name, states, parent indices, settings]."""
    return msgspec.msgpack.encode(
        [
            _Variable(name, network.states[name], parent_indices, network.settings.get(name))
            for name, parent_indices in zip(network.variables, network.parent_indices, strict=True)
        ]
    )


def deserialize_network(data: bytes) -> Network:
    """Decode the result of `serialize_network`. Raise `NetworkError` or `LimitError` for any other input."""
    check_limit(len(data), MAX_MESSAGE_BYTES, "size of the serialized network in bytes")
    try:
        variables = msgspec.msgpack.decode(data, type=list[_Variable])
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise NetworkError(f"The serialized network is malformed: {error}.") from None
    states, parents = {}, {}
    for variable in variables:
        if variable.name in states:
            raise NetworkError(f"The serialized network has the duplicate variable {quote_text(variable.name)}.")
        if not all(0 <= index < len(variables) for index in variable.parent_indices):
            raise NetworkError(f"Serialized variable {quote_text(variable.name)} has a parent index out of range.")
        states[variable.name] = variable.states
        parents[variable.name] = [variables[index].name for index in variable.parent_indices]
    settings = {variable.name: variable.settings for variable in variables if variable.settings}
    return Network(states, parents, settings=settings)


def compress_network(network: Network) -> bytes:
    """Encode `network` for a message. Names repeat a lot, and every new site receives them."""
    return zlib.compress(serialize_network(network))


def decompress_network(data: bytes) -> Network:
    """Decode the result of `compress_network`. Raise `NetworkError` or `LimitError` for any other input."""
    try:
        return deserialize_network(zlib.decompressobj().decompress(data, MAX_MESSAGE_BYTES + 1))
    except zlib.error as error:
        raise NetworkError(f"The compressed network is malformed: {error}.") from None


def serialize_counts(counts: Counts) -> bytes:
    """Encode `counts` as a MessagePack array of its fields, with little-endian arrays."""
    arrays = counts.cell_counts.astype("<i8"), counts.imputed_totals.astype("<i8"), counts.pseudo_counts.astype("<f8")
    fields = compress_network(counts.network), counts.event_count, *(zlib.compress(array.data, 1) for array in arrays)
    return msgspec.msgpack.encode(fields)


def deserialize_counts(data: bytes) -> Counts:
    """Decode the result of `serialize_counts`. Raise `NetworkError` or `LimitError` for any other input."""

    def decompress_array(data: bytes, dtype: str, length: int) -> NDArray[Any]:
        return np.frombuffer(zlib.decompressobj().decompress(data, 8 * length), dtype, length)

    try:
        fields = msgspec.msgpack.decode(data, type=tuple[bytes, int, bytes, bytes, bytes])
        network = decompress_network(fields[0])
        return Counts(
            network,
            fields[1],
            decompress_array(fields[2], "<i8", network.cell_count),
            decompress_array(fields[3], "<i8", network.variable_count),
            decompress_array(fields[4], "<f8", network.cell_count),
        )
    except (ValueError, zlib.error) as error:
        raise NetworkError(f"The serialized counts are malformed: {error}.") from None


def serialize_cpds(cpds: FloatArray) -> bytes:
    """Encode `cpds` as little-endian 64-bit floats."""
    return cpds.astype(_CPD_DTYPE, copy=False).tobytes()


def deserialize_cpds(network: Network, data: bytes) -> FloatArray:
    """Decode the result of `serialize_cpds`. Raise `NetworkError` unless it holds valid CPDs for `network`."""
    expected_size = network.cell_count * _CPD_DTYPE.itemsize
    if len(data) != expected_size:
        raise NetworkError(f"The serialized CPDs have {len(data):,} bytes, but the network needs {expected_size:,}.")
    return validate_cpds(network, np.frombuffer(data, dtype=_CPD_DTYPE))
