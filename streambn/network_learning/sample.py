"""A uniform random sample of rows, in memory that does not depend on how many rows are offered."""

from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute

from streambn.errors import ParameterError, format_names, format_suggestion, quote_text
from streambn.network_learning.learning_options import DEFAULT_SAMPLE_SIZE, MAX_STATE_LENGTH, LearnOptions
from streambn.networks.network import Codes
from streambn.tables.arrays import create_dictionary_array, create_number_array, create_string_array
from streambn.tables.column_registry import ColumnRegistry, is_listed
from streambn.tables.in_memory import factorize_values
from streambn.tables.raw_reader import RawRows
from streambn.tables.values import fold_name

_MAX_DEFAULT_SAMPLE_VALUES = 2**24
_MAX_UNSELECTED_NAMES = 10_000


class Sample:
    """Gives each row a random key, and keeps the text of the rows with the highest keys.

    The sample depends on the seed, the number of rows and the final capacity, but not on how rows are batched.
    """

    def __init__(self, options: LearnOptions) -> None:
        self.registry = ColumnRegistry(self._select_column)
        self.row_count = 0
        self._options = options
        self._start_names: set[str] = set()
        if options.start is not None:
            columns = (settings.column for settings in options.start.settings.values() if settings.column)
            self._start_names.update(map(fold_name, (*options.start.variables, *columns)))
        self._unselected_names: set[str] = set()
        self._generator = np.random.default_rng(options.seed)
        self._batches: list[pa.Table] = []
        self._keys, self._min_key = np.empty(0), 0.0

    def add_rows(self, rows: RawRows) -> None:
        """Offer the valid rows. Only those that enter the sample are converted to text."""
        keys = self._generator.random(len(rows.lines))
        self.row_count += len(keys)
        if (keys >= self._min_key).any():
            all_keys, capacity = np.concatenate([self._keys, keys]), self._get_capacity()
            self._min_key = np.partition(all_keys, -capacity)[-capacity] if len(all_keys) > capacity else 0.0
            indices = rows.find_valid_rows()[keys >= self._min_key]
            columns = {name: self._format_values(name, rows.select_column(name, indices)) for name in rows.kept_columns}
            self._batches.append(pa.table(columns | {"": pa.nulls(len(indices))}))
            self._keys = np.concatenate([self._keys, keys[keys >= self._min_key]])
            if len(self._keys) > 2 * capacity:
                self.compact_rows()

    def compact_rows(self) -> int:
        """Drop the rows that exceed the capacity, and return the number of the others."""
        indices = np.sort(np.argsort(self._keys)[-self._get_capacity() :])
        table = pa.concat_tables(self._batches, promote_options="default").take(create_number_array(indices))
        self._batches, self._keys = [table], self._keys[indices]
        return len(indices)

    def factorize_column(self, name: str) -> tuple[Codes, list[str], Counter[str]]:
        """Return a column of the compacted sample as indices, with -1 for a null, tokens, and the tokens' counts."""
        [table] = self._batches
        index = table.schema.get_field_index(name)
        cells = table[index].combine_chunks() if index >= 0 else pa.nulls(len(table), pa.string())
        indices, tokens, _ = factorize_values(cells)
        tokens = [
            token if len(token) <= MAX_STATE_LENGTH else token.strip()[: MAX_STATE_LENGTH + 1] for token in tokens
        ]
        tokens += [""] * bool(cells.null_count)
        counts: Counter[str] = Counter()
        for token, count in zip(tokens, np.bincount(indices % len(tokens)).tolist(), strict=True):
            counts[token] = counts.get(token, 0) + count
        return indices, tokens, counts

    def check_names(self, listed_names: list[str]) -> None:
        """Raise `ParameterError` if one of `listed_names` names no column."""
        names = [*self.registry.names, *sorted(self._unselected_names)]
        for listed_name in listed_names:
            if not any(is_listed(name, [listed_name]) for name in names):
                advice = format_suggestion(listed_name, names) or f" The columns are {format_names(names)}."
                raise ParameterError(f"There is no column {quote_text(listed_name)}.{advice}")

    def _get_capacity(self) -> int:
        max_row_count = _MAX_DEFAULT_SAMPLE_VALUES // max(1, len(self.registry.names))
        return self._options.sample_size or min(DEFAULT_SAMPLE_SIZE, max_row_count)

    def _select_column(self, name: str) -> bool:
        options = self._options
        is_included = not options.include or is_listed(name, options.include)
        is_included = is_included and (options.start is None or fold_name(name) in self._start_names)
        if (is_included and not is_listed(name, options.exclude)) or fold_name(name) == fold_name(options.target or ""):
            return True
        # The keys of an excluded object may be unbounded in number, so most of them are not kept.
        if len(self._unselected_names) < _MAX_UNSELECTED_NAMES or name in (*options.exclude, *options.categorical):
            self._unselected_names.add(name)
        return False

    def _format_values(self, name: str, values: Any) -> pa.Array:
        if getattr(values, "type", None) != pa.string():
            try:
                indices, tokens, _ = factorize_values(values)
            except ValueError as error:
                self.registry.problems.setdefault(name, str(error))
                return pa.nulls(len(values), pa.string())
            values = create_dictionary_array(indices, create_string_array(tokens), indices >= 0).dictionary_decode()
        if values.nbytes > MAX_STATE_LENGTH * len(values):
            return pa.compute.utf8_slice_codeunits(pa.compute.utf8_trim_whitespace(values), 0, MAX_STATE_LENGTH + 1)
        return values
