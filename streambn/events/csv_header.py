"""Discovery of a CSV source's header and separator."""

from dataclasses import dataclass

from streambn.errors import EventError, NameMatchError, SourceError, quote_text
from streambn.events.encoder import EventEncoder
from streambn.networks.states import fold_name
from streambn.tables.csv.formulas import unescape_formula
from streambn.tables.csv.tokenizer import split_fields, unquote_field
from streambn.tables.sources.text import BYTE_ORDER_MARK

_SEPARATORS = ",;\t|"
_MAX_TITLE_LINES = 100
_MAX_TITLE_LENGTH = 2**20


@dataclass(frozen=True)
class Header:
    """A line read as column names. `columns` maps variable indices to column indices."""

    line: int
    separator: str
    names: list[str]
    columns: dict[int, int]

    def is_event(self, encoder: EventEncoder, fields: list[str]) -> bool:
        """Return whether unquoted `fields` are a valid row under this header, in which some value names a state."""
        if len(fields) != len(self.names):
            return False
        matchers = encoder.name_matcher.state_matchers
        try:
            flags = [matchers[variable].is_recognised(fields[column]) for variable, column in self.columns.items()]
        except NameMatchError:
            return False
        return any(flags)


def parse_name(field: str) -> str:
    """Return the column name in a header's field."""
    return unescape_formula(unquote_field(field))


def parse_header(encoder: EventEncoder, text: str, separator: str, line: int) -> Header:
    """Read `text` as column names. Raise `EventError` if a variable's column is ambiguous."""
    names = [parse_name(field) for field in split_fields(text.removeprefix(BYTE_ORDER_MARK), separator) or []]
    return Header(line, separator, names, encoder.column_matcher.match_columns(names))


class HeaderFinder:
    """Takes a source's first lines one by one, until one of them names the variables."""

    def __init__(self, encoder: EventEncoder, source: str, prefers_tab: bool) -> None:
        self.titles: list[str] = []
        self._encoder = encoder
        self._source = source
        self._separators = "\t" + _SEPARATORS if prefers_tab else _SEPARATORS
        self._best_header: Header | None = None
        self._unclosed_text = ""

    def add_line(self, text: str, line: int) -> Header | None:
        """Return the header if this line completes it. Raise `SourceError` once it is clear that there is none."""
        # A quoted column name can contain line breaks.
        texts = [f"{self._unclosed_text}\n{text}", text] if self._unclosed_text else [text]
        try:
            headers = [parse_header(self._encoder, t, separator, line) for t in texts for separator in self._separators]
        except EventError as error:
            raise SourceError(f"{self._source}, line {line}: {error}") from None
        header = max(headers, key=lambda header: (len(header.columns), len(header.names)))
        if self._encoder.required_variables.issubset(header.columns) and (header.columns or self._names_target(header)):
            return header
        is_unclosed = any(split_fields(texts[0], separator) is None for separator in self._separators)
        self._unclosed_text = texts[0] if is_unclosed and len(texts[0]) < _MAX_TITLE_LENGTH else ""
        if not text.strip(_SEPARATORS + " "):
            return None
        self.titles.append(text[:_MAX_TITLE_LENGTH])
        if len(self.titles) > _MAX_TITLE_LINES or self._is_event_below_best_header(text):
            raise self.create_error()
        if len(header.columns) > (len(self._best_header.columns) if self._best_header else 0):
            self._best_header = header
        return None

    def create_error(self) -> SourceError:
        """Explain why none of the lines so far is the header."""
        encoder, header = self._encoder, self._best_header
        if header:
            absent_variables = encoder.required_variables.difference(header.columns)
            reason = encoder.column_matcher.describe_absent_variables(absent_variables, header.names, "column")
            return SourceError(f"{self._source}, line {header.line}: {reason}")
        first_line = self.titles[0]
        example_name = encoder.column_matcher.get_name(min(encoder.required_variables, default=0))
        advice = " For UTF-16 or UTF-32 text, pass `encoding=`." if "\0" in first_line else ""
        if first_line.lstrip().startswith(("{", "[")):
            advice = " JSON must have one object per line, and is read with `format=jsonl`."
        return SourceError(
            f"{self._source} has no header: no line names the network's variables, such as "
            f"{quote_text(example_name)}, separated by commas, semicolons, tabs or bars. "
            f"Its first line is {quote_text(first_line)}.{advice}"
        )

    def _names_target(self, header: Header) -> bool:
        target, variables = self._encoder.target, self._encoder.network.variables
        return target is not None and fold_name(variables[target]) in map(fold_name, header.names)

    def _is_event_below_best_header(self, text: str) -> bool:
        if self._best_header is None:
            return False
        fields = split_fields(text, self._best_header.separator) or []
        return self._best_header.is_event(self._encoder, [unquote_field(field) for field in fields])
