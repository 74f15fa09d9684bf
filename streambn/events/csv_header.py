"""The search for the line of a CSV source that names a network's variables."""

from dataclasses import replace

from streambn.errors import EventError, NameMatchError, SourceError, quote_text
from streambn.events.encoder import EventEncoder
from streambn.tables.csv.header import Header, parse_name
from streambn.tables.csv.tokenizer import split_fields, unquote_field
from streambn.tables.values import fold_name

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 100
_MAX_TITLE_LENGTH = 2**20


def count_recognised_values(encoder: EventEncoder, columns: dict[int, int], values: list[str]) -> int:
    """Return how many variables get a state without `other` and `missing`, or 0 if a value is invalid."""
    matchers = encoder.name_matcher.state_matchers
    try:
        return sum(matchers[variable].is_recognised(values[column]) for variable, column in columns.items())
    except NameMatchError:
        return 0


class HeaderMatcher:
    """A `HeaderFinder` that takes the first line that names the required variables."""

    def __init__(self, encoder: EventEncoder, source: str, prefers_tab: bool) -> None:
        self._encoder = encoder
        self._source = source
        self._separators = "\t" + _SEPARATORS if prefers_tab else _SEPARATORS
        self._titles: list[str] = []
        # The line that names the most variables, and their columns.
        self._best_header, self._best_columns = Header(0, ",", []), dict[int, int]()
        self._unclosed_text = ""

    def add_line(self, text: str, line: int) -> Header | None:
        # A quoted column name can contain line breaks.
        texts = [f"{self._unclosed_text}\n{text}", text] if self._unclosed_text else [text]
        headers = [
            Header(line, separator, list(map(parse_name, split_fields(header_text, separator) or [])))
            for header_text in texts
            for separator in self._separators
        ]
        try:
            matches = [(header, self._encoder.column_matcher.match_columns(header.names)) for header in headers]
        except EventError as error:
            raise SourceError(f"{self._source}, line {line}: {error}") from None
        header, columns = max(matches, key=lambda match: (len(match[1]), len(match[0].names)))
        if self._encoder.required_variables.issubset(columns) and (columns or self._names_target(header)):
            return replace(header, titles=tuple(self._titles))
        is_unclosed = any(split_fields(texts[0], separator) is None for separator in self._separators)
        self._unclosed_text = texts[0] if is_unclosed and len(texts[0]) < _MAX_TITLE_LENGTH else ""
        if text.strip(_SEPARATORS + " "):
            self._titles.append(text[:_MAX_TITLE_LENGTH])
            if len(self._titles) > _MAX_TITLE_LINES or self._is_event_below_best_header(text):
                return self.finish_search()
            if len(columns) > len(self._best_columns):
                self._best_header, self._best_columns = header, columns
        return None

    def finish_search(self) -> Header | None:
        if problem := self.describe_absent_header():
            raise SourceError(problem)
        return None

    def describe_absent_header(self) -> str | None:
        encoder, header = self._encoder, self._best_header
        if not self._titles:
            return None
        if self._best_columns:
            absent_variables = encoder.required_variables.difference(self._best_columns)
            reason = encoder.column_matcher.describe_absent_variables(absent_variables, header.names, "column")
            return f"{self._source}, line {header.line}: {reason}"
        first_line = self._titles[0]
        example_name = encoder.column_matcher.get_name(min(encoder.required_variables, default=0))
        advice = " For UTF-16 or UTF-32 text, pass `encoding=`." if "\0" in first_line else ""
        if first_line.lstrip().startswith(("{", "[")):
            advice = " JSON must have one object per line, and is read with `format=jsonl`."
        return (
            f"{self._source} has no header: no line names the network's variables, such as "
            f"{quote_text(example_name)}, separated by commas, semicolons, tabs or bars. "
            f"Its first line is {quote_text(first_line)}.{advice}"
        )

    def _names_target(self, header: Header) -> bool:
        target, variables = self._encoder.target, self._encoder.network.variables
        return target is not None and fold_name(variables[target]) in map(fold_name, header.names)

    def _is_event_below_best_header(self, text: str) -> bool:
        values = list(map(unquote_field, split_fields(text, self._best_header.separator) or []))
        is_aligned = len(values) == len(self._best_header.names)
        return is_aligned and count_recognised_values(self._encoder, self._best_columns, values) > 0
