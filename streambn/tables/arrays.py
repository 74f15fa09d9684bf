"""Arrow arrays built from buffers, because `pyarrow.array` imports pandas if it is installed, which is slow."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def create_number_array(values: NDArray[Any], is_valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Return `values` as an array that is null where `is_valid` is false."""
    data = np.packbits(values, bitorder="little") if values.dtype == np.bool_ else np.ascontiguousarray(values)
    buffers = [_pack_validity(is_valid), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def create_string_array(texts: Sequence[str | None]) -> pa.Array:
    """Return `texts` as an array. A lone surrogate, which UTF-8 cannot encode, becomes an escape sequence."""
    encoded_texts = [text.encode(errors="backslashreplace") if text else b"" for text in texts]
    is_valid = np.array([text is not None for text in texts]) if None in texts else None
    return split_string_buffer(b"".join(encoded_texts), np.cumsum([0, *map(len, encoded_texts)]), is_valid)


def repeat_string(text: str, count: int) -> pa.Array:
    return pa.repeat(create_string_array([text])[0], count)


def split_string_buffer(data: bytes, offsets: NDArray[Any], is_valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Return the array of the UTF-8 strings between consecutive `offsets` in `data`."""
    buffers = [_pack_validity(is_valid), pa.py_buffer(offsets.astype(np.int32, copy=False)), pa.py_buffer(data)]
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, buffers)


def create_dictionary_array(
    indices: NDArray[Any], dictionary: pa.Array, is_valid: NDArray[np.bool_] | None = None
) -> pa.DictionaryArray:
    return pa.DictionaryArray.from_arrays(create_number_array(indices, is_valid), dictionary, safe=False)


def _pack_validity(is_valid: NDArray[np.bool_] | None) -> pa.Buffer | None:
    return None if is_valid is None else pa.py_buffer(np.packbits(is_valid, bitorder="little"))
