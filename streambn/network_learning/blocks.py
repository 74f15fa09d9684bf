"""Blocks of raw rows, as the readers of network learning and of classifier training receive them."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from streambn.network_learning.columns import ColumnIndex
from streambn.tables.rows import RejectedRow

# The column index of each of a row's values, or None for one that is not selected.
Layout: TypeAlias = Sequence[int | None]
# Each invalid row, with the number of the block's rows that precede it.
Rejections: TypeAlias = list[tuple[int, RejectedRow]]

MAX_BLOCK_VALUES = 2**17
_MAX_OBJECT_BLOCK_VALUES = 2**14
_MAX_DEPTH = 32
_SCALAR_TYPES = frozenset({str, int, float, bool, type(None)})


@dataclass
class CsvBlock:
    """`fields` has all the rows' fields in one list, with their quotes."""

    layout: Layout
    fields: list[str] = field(default_factory=list)
    rejections: Rejections = field(default_factory=list)

    @property
    def row_count(self) -> int:
        return len(self.fields) // max(1, len(self.layout))

    def iterate_columns(self) -> Iterator[tuple[int, list[str]]]:
        step = len(self.layout)
        return ((index, self.fields[start::step]) for start, index in enumerate(self.layout) if index is not None)


@dataclass
class ObjectBlock:
    """Each row has its own layout, and Python values."""

    rows: list[tuple[Layout, list[object]]] = field(default_factory=list)
    rejections: Rejections = field(default_factory=list)

    @property
    def row_count(self) -> int:
        return len(self.rows)

    def iterate_columns(self) -> Iterator[tuple[int, list[object]]]:
        """Yield each column that any row has, with None in the other rows."""
        columns: dict[int | None, list[object]] = {}
        for row, (layout, values) in enumerate(self.rows):
            for index, value in zip(layout, values, strict=True):
                if index not in columns:
                    columns[index] = [None] * len(self.rows)
                columns[index][row] = value
        return ((index, values) for index, values in columns.items() if index is not None)


@dataclass
class ArrayBlock:
    """`arrays` has an Arrow array for each entry of `layout`."""

    layout: Layout
    arrays: list[Any]
    row_count: int
    rejections: Rejections = field(default_factory=list)

    def iterate_columns(self) -> Iterator[tuple[int, Any]]:
        return ((index, array) for index, array in zip(self.layout, self.arrays, strict=True) if index is not None)


Block: TypeAlias = CsvBlock | ObjectBlock | ArrayBlock


def iterate_object_blocks(
    column_index: ColumnIndex, source: str, objects: Iterable[Mapping[Any, object] | RejectedRow]
) -> Iterator[ObjectBlock]:
    """Yield all the objects of one source. A nested value's column is its dotted path."""
    indices: set[int | None] = set()
    block, value_count, previous_layout = ObjectBlock(), 0, None
    for event in objects:
        if value_count >= _MAX_OBJECT_BLOCK_VALUES:
            yield block
            block, value_count = ObjectBlock(), 0
        if isinstance(event, RejectedRow):
            block.rejections.append((block.row_count, event))
            value_count += 1 + len(event.record) // 8
            continue
        names: list[str] = []
        values: list[object] = []
        _flatten_object(event, "", 0, names, values)
        layout = column_index.register_names(tuple(names))
        if layout is not previous_layout:
            previous_layout = layout
            indices.update(layout)
            column_index.mark_nested_columns(layout, event)
        if not _SCALAR_TYPES.issuperset(map(type, values)):
            for index, value in zip(layout, values, strict=True):
                if index is not None and is_collection(value):
                    column_index.columns[index].has_collections = True
        block.rows.append((layout, values))
        value_count += 1 + len(values)
    yield block
    if indices:
        column_index.add_source(source, indices, has_optional_keys=True)


def iterate_array_blocks(column_index: ColumnIndex, source: str, batches: Iterable[Any]) -> Iterator[ArrayBlock]:
    """Yield the rows of Arrow record batches. A field of a struct has a dotted path."""
    import pyarrow

    for batch in batches:
        fields = list(_flatten_fields(zip(batch.schema.names, batch.columns, strict=True)))
        layout = column_index.register_names(tuple(name for name, _ in fields))
        column_index.add_source(source, layout)
        column_index.mark_nested_columns(layout, set(batch.schema.names))
        for index, (_, array) in zip(layout, fields, strict=True):
            if index is not None and pyarrow.types.is_nested(array.type):
                column_index.columns[index].has_collections = True
        step = select_block_row_count(len(fields))
        for start in range(0, len(batch), step):
            yield ArrayBlock(layout, [array.slice(start, step) for _, array in fields], min(step, len(batch) - start))


def select_block_row_count(column_count: int) -> int:
    """Return how many rows of a columnar table to convert to Python objects at once."""
    return max(1, 4 * MAX_BLOCK_VALUES // max(1, column_count))


def is_collection(value: object) -> bool:
    return type(value) not in _SCALAR_TYPES and isinstance(value, Collection) and not isinstance(value, str)


def _flatten_object(
    event: Mapping[Any, object], prefix: str, depth: int, names: list[str], values: list[object]
) -> None:
    """Append every path and its value. An object is listed too, since its key may hold a scalar in other events."""
    for key, value in event.items():
        names.append(f"{prefix}{key}")
        values.append(value)
        if isinstance(value, dict) and depth < _MAX_DEPTH:
            _flatten_object(value, f"{prefix}{key}.", depth + 1, names, values)


def _flatten_fields(fields: Iterable[tuple[str, Any]]) -> Iterator[tuple[str, Any]]:
    import pyarrow

    for name, array in fields:
        if pyarrow.types.is_struct(array.type):
            yield from _flatten_fields(zip((f"{name}.{f.name}" for f in array.type), array.flatten(), strict=True))
        else:
            yield name, array
