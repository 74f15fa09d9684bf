"""Recognition of the lines below a CSV header that are not events: blank rows, titles and further headers."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from streambn.errors import EventError, NameMatchError
from streambn.events.csv_header import Header, parse_header, parse_name
from streambn.events.encoder import EventEncoder
from streambn.networks.network import MISSING_CODE, Codes, IntArray
from streambn.networks.states import StateMatcher, fold_name
from streambn.tables.csv.tokenizer import split_fields, unquote_field
from streambn.tables.sources.text import BYTE_ORDER_MARK


class HeadingDetector:
    """Knows one source's header and titles. The settings `other` and `missing` can make such lines valid rows."""

    def __init__(self, encoder: EventEncoder, header: Header, titles: Collection[str]) -> None:
        self._encoder = encoder
        self._header = header
        self._titles = frozenset(titles)
        self._folded_names = [fold_name(name) for name in header.names]
        self._first_name = self._folded_names[next(iter(header.columns.values()), 0)]
        self._blank_characters = header.separator + '"'
        self._matchers = [(encoder.name_matcher.state_matchers[v], column) for v, column in header.columns.items()]
        title_rows = ([unquote_field(f) for f in split_fields(title, header.separator) or []] for title in titles)
        headings = [header.names, *(fields for fields in title_rows if len(fields) == len(header.names))]
        has_fallback = any(m.settings.other or m.settings.missing for m, _ in self._matchers)
        self._code_flags = [
            _flag_heading_codes(matcher, {fields[column] for fields in headings})
            for matcher, column in (self._matchers if has_fallback else ())
        ]

    def find_candidate_rows(self, codes: Codes) -> IntArray:
        """Return the rows in which every code is one that the settings could have given to a heading or blank row."""
        rows = np.arange(len(codes) if self._code_flags else 0)
        for column, flags in enumerate(self._code_flags):
            rows = rows[flags.take(codes[rows, column])]
            if not len(rows):
                break
        return rows

    def may_be_heading(self, text: str) -> bool:
        """Return false if a quick test shows that the line is not blank, a title or a header."""
        first_character = text.lstrip(self._blank_characters)[:1]
        return not first_character.strip() or self._first_name in fold_name(text) or self._is_title(text)

    def names_only_states(self, fields: list[str]) -> bool:
        """Return whether a valid record needs neither `other` nor `missing`, so that it is an event in any case."""
        if not self._matchers:
            return False
        return not self._code_flags or all(
            matcher.is_recognised(token := unquote_field(fields[column])) or matcher.match_token(token) == MISSING_CODE
            for matcher, column in self._matchers
        )

    def is_repeated_heading(self, text: str, fields: list[str]) -> bool:
        return self._is_title(text) or (
            len(fields) == len(self._folded_names)
            and all(
                fold_name(parse_name(field.removeprefix(BYTE_ORDER_MARK))) == name
                for field, name in zip(fields, self._folded_names, strict=True)
            )
        )

    def is_other_header(self, text: str, line: int) -> bool:
        if self._first_name not in fold_name(text):
            return False
        try:
            header = parse_header(self._encoder, text, self._header.separator, line)
        except EventError:
            return False
        # One name alone could be a value.
        if len(set(self._header.columns.values())) <= 1:
            return sorted(map(fold_name, header.names)) == sorted(self._folded_names)
        return header.columns.keys() >= self._header.columns.keys()

    def _is_title(self, text: str) -> bool:
        return text.removeprefix(BYTE_ORDER_MARK) in self._titles


def _flag_heading_codes(matcher: StateMatcher, tokens: Collection[str]) -> NDArray[np.bool_]:
    """Return a flag for each state code, followed by those for the negative codes."""
    flags = np.zeros(len(matcher.states) + 2, dtype=np.bool_)
    flags[[MISSING_CODE, matcher.missing_code, matcher.exact_codes.get(matcher.settings.other or "", MISSING_CODE)]] = (
        True
    )
    for token in tokens:
        with suppress(NameMatchError):
            flags[matcher.match_token(token)] = True
    return flags
