"""Parsing of Hugin's NET language, as Hugin, SamIam, bnlearn, pgmpy and pyAgrum write it."""

import logging
import re
from collections.abc import Iterator, Sequence
from itertools import islice, pairwise

import numpy as np

from streambn.errors import LimitError, format_names, quote_text
from streambn.networks.cpds import ROW_SUM_TOLERANCE
from streambn.networks.formats.aliases import ANNOTATION_KEY, restore_names
from streambn.networks.formats.builder import NetworkBuilder, describe_unsupported_type
from streambn.networks.formats.quotas import MAX_DEPTH, MAX_ITEMS, Quota
from streambn.networks.formats.scanner import NumberSyntax, Scanner, compile_pattern, create_line_error
from streambn.networks.network import FloatArray, Network

_logger = logging.getLogger(__name__)

_COMMENT = r"%[^\r\n]*+"
_GAP = rf"\s*+(?>{_COMMENT}\s*+)*+"
_STRING = r'"[^"\\]*+(?>\\(?s:.)[^"\\]*+)*+"'
_WORD = r'[^\s(){}|=;,"%]++'
_ATTRIBUTE = compile_pattern(rf"({_WORD}){_GAP}=")
_VALUE = compile_pattern(rf'[^;{{}}"%]*+(?>(?:{_STRING}|{_COMMENT})[^;{{}}"%]*+){{0,{2**23}}}+')
_DEEP_VALUE = compile_pattern(rf"(?>\({_GAP}){{{MAX_DEPTH + 1}}}+")
_CLASS = compile_pattern(rf"class\b{_GAP}{_WORD}{_GAP}\{{")
_NET = compile_pattern(rf"net{_GAP}\{{")
_NODE = compile_pattern(
    rf"(?:(discrete|continuous|temporal)\b{_GAP})?(node|decision|utility|function|instance)\b{_GAP}({_WORD})"
)
_POTENTIAL = compile_pattern(rf"potential{_GAP}\(")
_NAME = compile_pattern(_WORD)
_LIST_ITEM = compile_pattern(rf"(?>[\s,(]++|{_COMMENT})*+({_STRING}|{_WORD})")
_LIST = compile_pattern(rf'\([^()"%]*+(?>(?:{_STRING}|{_COMMENT})[^()"%]*+)*+\){_GAP}')
# pyAgrum writes labels such as [0;10.5[ without quotation marks, although they contain delimiters.
_INTERVAL = r"[\[(][\w.+-]++;[\w.+-]++[\[\])]"
_INTERVAL_ITEM = compile_pattern(rf"\s*+({_INTERVAL})")
_INTERVAL_LIST = compile_pattern(rf"\(((?>\s*+{_INTERVAL})++)\s*+\){_GAP};")
_BAR = compile_pattern(r"\|")
_COMMA = compile_pattern(",")
_FAMILY_END = compile_pattern(rf"\){_GAP}\{{")
_OPENING_BRACE = compile_pattern(r"\{")
_CLOSING_BRACE = compile_pattern(rf"\}}(?:{_GAP};)?")
_SEMICOLON = compile_pattern(";")
_ESCAPE = re.compile(r'\\(["\\])')
_NUMBERS = NumberSyntax("(),", _COMMENT, ";{}%")
_NODE_KEYS = ("states", "subtype", "state_values", ANNOTATION_KEY)


def parse_net(data: bytes) -> tuple[Network, FloatArray | None]:
    """Return the network in `data`, and its CPDs unless it has no probabilities at all."""
    return _Parser(data).parse_file()


class _Parser(Scanner):
    def __init__(self, data: bytes) -> None:
        super().__init__(data, _GAP)
        self._builder = NetworkBuilder("potential")
        self._annotations: dict[str, bytes] = {}
        self._attribute_quota = Quota(MAX_ITEMS // 2, "number of attributes")

    def parse_file(self) -> tuple[Network, FloatArray | None]:
        if self.accept(_CLASS):
            while not self.accept(_CLOSING_BRACE):
                if self.accept(_ATTRIBUTE):
                    self._read_value("the class")
                else:
                    self._parse_block()
            if self.skip_gap():
                raise self.create_syntax_error("the end of the file after one class")
        elif self.accept(_NET):
            for _ in self._iterate_attributes("the net block"):
                self._read_value("the net block")
        while self.skip_gap():
            self._parse_block()
        network = self._builder.create_network()
        names = [name for name, states in network.states.items() if self._normalize_weights(name, len(states))]
        cpds = self._builder.create_cpds(network)
        if names:
            _logger.warning("The tables of %s hold weights, so each row is divided by its sum.", format_names(names))
        return restore_names(network, self._annotations), cpds

    def _normalize_weights(self, name: str, state_count: int) -> bool:
        """Divide rows of weights by their sums, as Hugin does, and return whether the table had any."""
        definition = self._builder.definitions.get(name)
        if definition is None or definition.table is None or len(definition.table) % state_count:
            return False
        rows = definition.table.reshape(-1, state_count)
        with np.errstate(over="ignore", invalid="ignore"):
            totals = rows.sum(axis=1, keepdims=True)
        has_weights = (totals > 0) & np.isfinite(totals) & (np.abs(totals - 1) > ROW_SUM_TOLERANCE)
        definition.table = (rows / np.where(has_weights, totals, 1)).ravel()
        return bool(has_weights.any())

    def _parse_block(self) -> None:
        line_number = self.get_line_number()
        if self.accept(_POTENTIAL):
            self._parse_potential(line_number)
            return
        prefix, kind, name = map(self.decode_text, self.expect(_NODE, "a node or a potential").groups(b""))
        if (node_type := f"{prefix} {kind}".strip().lower()) not in ("node", "discrete node"):
            raise create_line_error(line_number, describe_unsupported_type(name, node_type))
        self._parse_node(name, line_number)

    def _iterate_attributes(self, owner: str) -> Iterator[str]:
        """Yield each attribute's name up to the closing brace. The caller reads its value."""
        while not self.accept(_CLOSING_BRACE):
            yield self.decode_text(self.expect(_ATTRIBUTE, f"'NAME = VALUE;' or '}}' in {owner}")[1])

    def _read_value(self, owner: str) -> tuple[int, int]:
        """Advance past an attribute's value and semicolon, and return the value's span."""
        self._attribute_quota.consume()
        self._check_depth()
        span = self.expect(_VALUE, "a value").span()
        self.expect(_SEMICOLON, f"';' after a value in {owner}")
        return span

    def _check_depth(self) -> None:
        if self.accept(_DEEP_VALUE):
            raise LimitError(f"The nesting depth is above the limit of {MAX_DEPTH}.")

    def _parse_node(self, name: str, line_number: int) -> None:
        owner = f"node {quote_text(name)}"
        self.expect(_OPENING_BRACE, f"'{{' after {owner}")
        spans: dict[str, tuple[int, int]] = {}
        item_patterns = dict.fromkeys(_NODE_KEYS, _LIST_ITEM)
        for key in self._iterate_attributes(owner):
            if key in spans:
                raise self.create_error(f"The attribute {key} of {owner} is a duplicate.")
            if key == "states" and (intervals := self.accept(_INTERVAL_LIST)):
                spans[key], item_patterns[key] = intervals.span(1), _INTERVAL_ITEM
                continue
            span = self._read_value(owner)
            if key in ("states", "state_values") and not _LIST.fullmatch(self.data, *span):
                self.offset = span[0]
                raise self.create_syntax_error(f"a list in parentheses and ';' for the {key} of {owner}")
            if key in _NODE_KEYS:
                spans[key] = span
        items = {key: self._iterate_items(item_patterns[key], *spans.get(key, (0, 0))) for key in _NODE_KEYS}
        states = self._builder.collect_states(items["states"])
        if not all(map(str.strip, states)):
            subtype = next(items["subtype"], "label")
            values = list(islice(items["state_values"], len(states) + 2))
            derived_states = _derive_states(subtype, values)
            if len(derived_states) != len(states):
                message = f"The {len(states)} states of {quote_text(name)} need labels, or a subtype and its values."
                raise create_line_error(line_number, message)
            states = derived_states
        self._builder.add_variable(name, states, line_number)
        if ANNOTATION_KEY in spans:
            self._annotations[name] = self.data[slice(*spans[ANNOTATION_KEY])].strip(b'" \t\r\n')

    def _iterate_items(self, pattern: re.Pattern[bytes], start: int, end: int) -> Iterator[str]:
        for text in map(self.decode_text, self.iterate_tokens(pattern, start, end)):
            unquoted_text = text[1:-1] if text[0] == '"' else text
            yield _ESCAPE.sub(r"\1", unquoted_text) if "\\" in text else unquoted_text

    def _iterate_parents(self) -> Iterator[str]:
        if self.accept(_BAR):
            while match := self.accept(_NAME):
                yield self.decode_text(match[0])
                self.accept(_COMMA)

    def _parse_potential(self, line_number: int) -> None:
        child = self.decode_text(self.expect(_NAME, "a node's name after 'potential ('")[0])
        owner = f"the potential of {quote_text(child)}"
        definition = self._builder.add_definition(child, self._iterate_parents(), line_number)
        self.expect(_FAMILY_END, f"'( NODE | PARENT ... ) {{' for {owner}")
        has_expression = False
        for key in self._iterate_attributes(owner):
            if key != "data":
                self._read_value(owner)
                has_expression |= key == "model_data"
            elif definition.table is None:
                self._check_depth()
                definition.table = self._builder.read_table(self, _NUMBERS, child)
                self.expect(_SEMICOLON, f"';' after the data in {owner}")
            else:
                raise self.create_error(f"The attribute data of {owner} is a duplicate.")
        if has_expression and definition.table is None:
            raise create_line_error(line_number, describe_unsupported_type(child, "expression (model_data)"))


def _derive_states(subtype: str, values: Sequence[str]) -> list[str]:
    """Return names for states without labels. Intervals are named so that a number in an event matches one.

    >>> _derive_states("interval", ["-infinity", "0", "0", "2.5", "9"])
    ['(-infinity,0)', '[0,0]', '(0,2.5)', '[2.5,9]']
    """
    if subtype == "boolean":
        return ["false", "true"]
    if subtype != "interval":
        return list(values)
    states = []
    for index, (lower, upper) in enumerate(pairwise(values)):
        follows_point = index > 0 and values[index - 1] == lower
        excludes_lower = follows_point or "inf" in lower.lower()
        includes_upper = lower == upper or (index == len(values) - 2 and "inf" not in upper.lower())
        states.append(f"{'(' if excludes_lower else '['}{lower},{upper}{']' if includes_upper else ')'}")
    return states
