"""The search for the line of a CSV source that names a network's variables."""

from dataclasses import replace

from streambn.errors import EventError, NameMatchError, SourceError, quote_text
from streambn.events.encoder import EventEncoder
from streambn.tables.csv.escapes import read_escaped_record
from streambn.tables.csv.header import SPACED_HEADER_PATTERN, Header, parse_name
from streambn.tables.csv.tokenizer import is_well_formed, split_fields, unquote_field
from streambn.tables.sources.partition_keys import parse_partition
from streambn.tables.values import fold_name

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 100
_MAX_FIRST_ROW_LINES = 20
_MAX_TITLE_LENGTH = 2**20


def count_recognised_values(encoder: EventEncoder, columns: dict[int, int], values: list[str]) -> int:
    """Return how many variables get a state without `other` and `missing`, or 0 if a value is invalid."""
    matchers = encoder.name_matcher.state_matchers
    try:
        return sum(matchers[variable].is_recognised(values[column]) for variable, column in columns.items())
    except NameMatchError:
        return 0


class HeaderMatcher:
    """A `HeaderFinder` that takes the first line that names the required variables, once it has seen a row."""

    def __init__(self, encoder: EventEncoder, source: str, prefers_tab: bool) -> None:
        self._encoder = encoder
        self._source = source
        self._separators = "\t" + _SEPARATORS if prefers_tab else _SEPARATORS
        self._titles: list[str] = []
        # The line that names the most variables, and their columns.
        self._best_header, self._best_columns = Header(0, ",", []), dict[int, int]()
        self._unclosed_text = ""
        self._is_found = False
        self._row_texts: list[str] = []
        self._partition_variables = encoder.column_matcher.match_columns(list(parse_partition(source))).keys()

    def add_line(self, text: str, line: int) -> Header | None:
        if self._is_found:
            self._row_texts += [text] if self._row_texts or text.strip(_SEPARATORS + " ") else []
            return self._align_header() if self._row_texts else None
        # A quoted column name can contain line breaks.
        texts = [f"{self._unclosed_text}\n{text}", text] if self._unclosed_text else [text]
        headers = [
            Header(line, separator, list(map(parse_name, split_fields(header_text, separator) or [])))
            for header_text in texts
            for separator in self._separators + " " * bool(SPACED_HEADER_PATTERN.fullmatch(text))
        ]
        try:
            matches = [(header, self._encoder.column_matcher.match_columns(header.names)) for header in headers]
        except EventError as error:
            raise SourceError(f"{self._source}, line {line}: {error}") from None
        header, columns = max(matches, key=lambda match: (len(match[1]), len(match[0].names)))
        has_variables = self._encoder.required_variables <= columns.keys() | self._partition_variables
        if has_variables and (columns or self._names_target(header)):
            self._best_header, self._best_columns = replace(header, titles=tuple(self._titles)), columns
            self._is_found = True
            return None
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
        return self._best_header if self._is_found else None

    def describe_absent_header(self) -> str | None:
        encoder, header = self._encoder, self._best_header
        if self._is_found or not self._titles:
            return None
        if self._best_columns:
            absent_variables = encoder.required_variables.difference(self._best_columns, self._partition_variables)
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

    def _align_header(self) -> Header | None:
        """Return the header, with a further column if the first row has a row name or ends with a separator."""
        header, columns = self._best_header, self._best_columns
        if read_escaped_record(self._row_texts, header.separator, len(header.names))[1]:
            return header
        field_count = len(header.names) + 1
        fields = read_escaped_record(self._row_texts, header.separator, field_count)[1]
        fields = fields or split_fields("\n".join(self._row_texts), header.separator) or []
        if not fields and len(self._row_texts) < _MAX_FIRST_ROW_LINES:
            return None
        if not is_well_formed(fields, field_count):
            return header
        values = list(map(unquote_field, fields))
        count, shifted_count = (count_recognised_values(self._encoder, columns, values[i:]) for i in (0, 1))
        is_tied_row_name = shifted_count == count and values[0] == "1" and (fields[-1] or fields[0] != "1")
        if shifted_count > count or is_tied_row_name:
            return header.add_column(0)
        return header if values[-1].strip() else header.add_column(-1)

    def _names_target(self, header: Header) -> bool:
        target, variables = self._encoder.target, self._encoder.network.variables
        return target is not None and fold_name(variables[target]) in map(fold_name, header.names)

    def _is_event_below_best_header(self, text: str) -> bool:
        values = list(map(unquote_field, split_fields(text, self._best_header.separator) or []))
        is_aligned = len(values) == len(self._best_header.names)
        return is_aligned and count_recognised_values(self._encoder, self._best_columns, values) > 0
