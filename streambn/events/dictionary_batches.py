"""Encoding of a whole Arrow batch of dictionary columns in a few calls, where a call per column would dominate."""

import numpy as np
import pyarrow as pa

from streambn.events.encoder import EventEncoder
from streambn.networks.network import MISSING_CODE, Codes
from streambn.tables.arrays import create_dictionary_array, create_string_array

_COLUMN_TYPES = [pa.dictionary(index_type, pa.string()) for index_type in (pa.int8(), pa.int16(), pa.int32())]


class DictionaryBatchEncoder:
    """Encodes the batches of `schema` in which every value is exactly a state. `names` maps variables to columns.

    Concatenating dictionary arrays unifies their dictionaries in order of appearance. So after an empty batch whose
    dictionaries are the states, a state's index is its code, and any other value has a higher index.
    """

    def __init__(self, encoder: EventEncoder, schema: pa.Schema, names: dict[int, str]) -> None:
        self._encoder = encoder
        self._variables = np.array(sorted(names), np.intp)
        self._columns = [schema.get_field_index(names[variable]) for variable in sorted(names)]
        self._is_whole_batch = self._columns == list(range(len(schema)))
        self._state_counts = np.array(encoder.network.state_counts)[self._variables]
        self._empty_batch = None
        if min(self._columns, default=-1) < 0:
            return
        fields = [schema.field(column) for column in self._columns]
        column_type = fields[0].type
        if column_type in _COLUMN_TYPES and all(field.type == column_type for field in fields):
            self._index_dtype = np.dtype(f"i{column_type.index_type.byte_width}")
            if self._state_counts.max() <= np.iinfo(self._index_dtype).max:
                states, indices = list(encoder.network.states.values()), np.zeros(0, self._index_dtype)
                arrays = [create_dictionary_array(indices, create_string_array(states[v])) for v in sorted(names)]
                self._empty_batch = pa.RecordBatch.from_arrays(arrays, schema=pa.schema(fields))

    def encode_batch(self, batch: pa.RecordBatch) -> Codes | None:
        """Return the codes of a non-empty batch, or None if a column has another type, a null or any other value."""
        if self._empty_batch is None:
            return None
        try:
            batches = [self._empty_batch, batch if self._is_whole_batch else batch.select(self._columns)]
            rows = pa.concat_batches(batches).to_struct_array()
        except pa.ArrowException:
            return None  # A dictionary has a null, or the union of two exceeds the index type.
        _, *buffers = rows.buffers()
        if any(buffers[::2]):
            return None
        indices = np.frombuffer(bytearray().join(buffers[1::2]), self._index_dtype).reshape(len(self._columns), -1)
        if (indices.max(axis=1) >= self._state_counts).any():
            return None
        variable_count = self._encoder.network.variable_count
        if len(indices) == variable_count:
            return indices.astype(self._encoder.dtype, copy=False).T
        columns = np.full((variable_count, len(rows)), MISSING_CODE, self._encoder.dtype)
        columns[self._variables] = indices
        return columns.T
