"""The sample that a network is learned from, fed with the rows of any number of sources."""

from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any

from streambn.network_learning.blocks import (
    Block,
    CsvBlock,
    Layout,
    ObjectBlock,
    is_collection,
    iterate_object_blocks,
    select_block_row_count,
)
from streambn.network_learning.columns import ColumnIndex
from streambn.network_learning.learning_options import DEFAULT_SAMPLE_SIZE, LearnOptions
from streambn.network_learning.reservoir import Reservoir
from streambn.network_learning.tables import get_array_rows, get_frame_rows
from streambn.network_learning.tokens import MAX_STATE_LENGTH, format_token
from streambn.tables.csv.tokenizer import unquote_field

_MAX_DEFAULT_SAMPLE_VALUES = 2**24


class Sample:
    """The columns of the sources, and a random subset of their rows as tokens."""

    def __init__(self, options: LearnOptions, unobserved: Collection[str] = ()) -> None:
        self.column_index = ColumnIndex(options, unobserved)
        self.reservoir = Reservoir(options.seed)
        self._sample_size = options.sample_size

    def add_blocks(self, blocks: Iterable[Block]) -> None:
        """Offer the rows of `blocks`. Only those that enter the sample are converted to tokens."""
        for block in blocks:
            self._offer_rows(block.row_count, partial(self._get_block_rows, block))

    def add_objects(self, source: str, objects: Iterable[Mapping[Any, object]]) -> None:
        self.add_blocks(iterate_object_blocks(self.column_index, source, objects))

    def add_data_frame(self, frame: Any) -> None:
        """Offer the rows of a pandas DataFrame. A column of dicts gives dotted paths."""
        names = tuple(map(str, frame.columns))
        step = select_block_row_count(len(names))
        slices = (frame.iloc[start : start + step] for start in range(0, len(frame), step))
        if any(isinstance(value, dict) for _, series in frame.items() if series.dtype == object for value in series):
            rows = (row for part in slices for row in get_frame_rows(part, list(range(len(part)))))
            self.add_objects("the table", (dict(zip(names, row, strict=True)) for row in rows))
            return
        layout = self.column_index.register_names(names)
        for part in slices:
            self._offer_rows(len(part), partial(_get_frame_rows, layout, part))

    def _get_block_rows(self, block: Block, indices: list[int]) -> Iterable[tuple[Layout, Iterable[object]]]:
        if isinstance(block, ObjectBlock):
            return (block.rows[index] for index in indices)
        if isinstance(block, CsvBlock):
            size = len(block.layout)
            rows = (block.fields[index * size : (index + 1) * size] for index in indices)
            return ((block.layout, map(unquote_field, row) if '"' in "".join(row) else row) for row in rows)
        columns = [None if index is None else self.column_index.columns[index] for index in block.layout]
        return ((block.layout, values) for values in get_array_rows(columns, block.arrays, indices))

    def _offer_rows(
        self, row_count: int, get_rows: Callable[[list[int]], Iterable[tuple[Layout, Iterable[object]]]]
    ) -> None:
        column_count = max(1, len(self.column_index.columns))
        capacity = self._sample_size or min(DEFAULT_SAMPLE_SIZE, _MAX_DEFAULT_SAMPLE_VALUES // column_count)
        self.reservoir.offer_rows(
            row_count, capacity, lambda indices: (self._format_row(*row) for row in get_rows(indices))
        )

    def _format_row(self, layout: Layout, values: Iterable[object]) -> list[str]:
        tokens = [""] * len(self.column_index.columns)
        for index, value in zip(layout, values, strict=True):
            if index is None:
                continue
            if type(value) is str and len(value) <= MAX_STATE_LENGTH and value.isascii():
                tokens[index] = value
            elif is_collection(value):
                self.column_index.columns[index].has_collections = True
            else:
                tokens[index] = format_token(value)
        return tokens


def _get_frame_rows(layout: Layout, frame: Any, indices: list[int]) -> Iterable[tuple[Layout, Iterable[object]]]:
    return ((layout, values) for values in get_frame_rows(frame, indices))
