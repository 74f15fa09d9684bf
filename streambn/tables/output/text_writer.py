"""Formatting of Arrow tables as CSV, TSV and JSON Lines."""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any, BinaryIO

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from streambn.tables.arrays import create_number_array, create_string_array, split_string_buffer
from streambn.tables.csv.formulas import escape_formula

# The strings of a field with this metadata are JSON already.
JSON_FIELD_METADATA = {b"encoding": b"json"}

_SEPARATORS_BY_FORMAT = {"csv": ",", "tsv": "\t"}
_QUOTED_CHARACTERS = re.compile('["\r\n]')
# Text is assembled in blocks of this many fields, which bounds the memory for a large table.
_BLOCK_FIELDS = 2**16
_MAX_MERGED_SIZE = 1024
_MIN_ROWS_PER_MERGED_TEXT = 128

_encode_json = msgspec.json.Encoder(enc_hook=str).encode


def format_json(value: object) -> str:
    """Return compact JSON, in which an infinite number or NaN is null."""
    try:
        return _encode_json(value).decode()
    except UnicodeEncodeError:
        return json.dumps(value)  # Unlike msgspec, it escapes a lone surrogate.


class TextWriter:
    """Formats each distinct value of a column once, with its delimiters, and assembles the rows with one gather."""

    def __init__(self, format: str) -> None:
        self._separator = _SEPARATORS_BY_FORMAT.get(format)

    def write_tables(self, tables: Iterable[pa.Table], schema: pa.Schema, file: BinaryIO) -> None:
        if self._separator:
            header = self._separator.join(map(self._format_value, schema.names)) + "\n"
            file.write(header.encode(errors="backslashreplace"))
            prefixes = [""] + [self._separator] * (len(schema) - 1)
            line_end = "\n"
        else:
            prefixes = [f"{',' if index else '{'}{format_json(name)}:" for index, name in enumerate(schema.names)]
            line_end = "}\n"
        affixes = list(zip(prefixes, [""] * (len(schema) - 1) + [line_end], strict=True))
        for table in tables:
            for batch in table.to_batches():
                for block in self._format_batch(batch, affixes):
                    file.write(block)

    def _format_value(self, value: object) -> str:
        if self._separator is None:
            return format_json(value)
        if not isinstance(value, str):
            return "" if value is None else str(value)
        text = escape_formula(value)
        if self._separator in text or _QUOTED_CHARACTERS.search(text):
            return '"' + text.replace('"', '""') + '"'
        return text

    def _format_batch(self, batch: pa.RecordBatch, affixes: list[tuple[str, str]]) -> Iterator[pa.Buffer]:
        if batch.num_rows == 0:
            return
        columns, dictionaries = list[NDArray[Any]](), list[pa.Array | list[str]]()
        max_merged_size = min(_MAX_MERGED_SIZE, batch.num_rows // _MIN_ROWS_PER_MERGED_TEXT)
        for field, column, (prefix, suffix) in zip(batch.schema, batch.columns, affixes, strict=True):
            encoded = _encode_dictionary(column)
            indices = np.from_dlpack(encoded.indices)
            if pa.types.is_float64(encoded.dictionary.type):
                texts = self._format_floats(encoded.dictionary, prefix, suffix)
            else:
                format_value = str if field.metadata == JSON_FIELD_METADATA else self._format_value
                texts = [prefix + format_value(value) + suffix for value in encoded.dictionary.to_pylist()]
                # Adjacent columns with few combinations of values become one, which shortens the gather.
                if (
                    columns
                    and isinstance(dictionaries[-1], list)
                    and len(dictionaries[-1]) * len(texts) <= max_merged_size
                ):
                    indices = columns.pop().astype(np.int16, copy=False) * np.int16(len(texts)) + indices
                    texts = list(map("".join, product(dictionaries.pop(), texts)))
            columns.append(indices)
            dictionaries.append(texts)
        field_arrays = [create_string_array(texts) if isinstance(texts, list) else texts for texts in dictionaries]
        field_array = pa.concat_arrays(field_arrays)
        field_offsets = np.cumsum([0, *map(len, field_arrays[:-1])], dtype=np.int32)
        block_row_count = max(1, _BLOCK_FIELDS // len(columns))
        for start in range(0, batch.num_rows, block_row_count):
            codes = np.array([column[start : start + block_row_count] for column in columns])
            block = field_array.take(create_number_array(np.add(codes.T, field_offsets, order="C").ravel()))
            _, offsets, text = block.buffers()
            yield text.slice(0, np.frombuffer(offsets, dtype=np.int32).item(len(block)))

    def _format_floats(self, array: pa.Array, prefix: str, suffix: str) -> pa.Array:
        """Format all the numbers as one JSON array, and replace its commas with the affixes."""
        values = np.frombuffer(array.buffers()[1], np.float64, len(array), array.offset * 8)
        items = values.tolist()
        is_null = np.from_dlpack(array.is_null().cast(pa.uint8())).view(np.bool_)
        for index in np.flatnonzero(is_null | ~np.isfinite(values)).tolist():
            items[index] = msgspec.Raw(self._format_value(array[index].as_py()))
        text = _encode_json(items)[1:-1] + b","
        start, affixes = prefix.encode(), (suffix + prefix).encode()
        commas = np.flatnonzero(np.frombuffer(text, np.uint8) == ord(","))
        offsets = np.concatenate([[0], commas + 1]) + (len(affixes) - 1) * np.arange(len(array) + 1)
        return split_string_buffer(start + text.replace(b",", affixes), offsets)


def _encode_dictionary(column: pa.Array) -> pa.DictionaryArray:
    """Return `column` as a dictionary array in which null is a dictionary value."""
    if pa.types.is_dictionary(column.type) and column.null_count:
        column = column.dictionary_decode()
    return column if pa.types.is_dictionary(column.type) else column.dictionary_encode(null_encoding="encode")
