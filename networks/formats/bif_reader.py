"""Parsing of the Bayesian Interchange Format (BIF), in the bnlearn and JavaBayes dialects.

A probability block may precede the variables that it names, so its rows are first recorded as offsets and numbers,
and put in order once the structure is known. Large networks repeat the text of most rows, so conversions are cached.
"""

import json
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from streambn.errors import NetworkError, quote_text
from streambn.limits import MAX_CELLS, MAX_VARIABLES, check_limit
from streambn.networks.cpds import describe_row
from streambn.networks.formats.aliases import ANNOTATION_KEY, restore_names
from streambn.networks.formats.builder import Definition, NetworkBuilder, describe_count, describe_unknown_state
from streambn.networks.formats.quotas import Quota
from streambn.networks.formats.scanner import NumberSyntax, Scanner, compile_pattern, create_line_error
from streambn.networks.network import FloatArray, Network

_MAX_CACHE_SIZE = 2**16
_COMMENT = r"//[^\r\n]*+|/\*(?s:.*?)\*/"
_STRING = r'"[^"\\\r\n]*+(?>\\.[^"\\\r\n]*+)*+"'
# The "//" of a URL does not start a comment.
_SLASH = r"(?<=:)//|/(?![/*])"
_GAP = rf"\s*+(?>(?:{_COMMENT})\s*+)*+"


def _create_text_pattern(delimiters: str) -> str:
    """Return a pattern for the text up to the first of `delimiters` outside quoted names and comments."""
    plain_text = rf'[^{delimiters}"/]*+'
    return rf"{plain_text}(?>(?:{_STRING}|{_SLASH}|{_COMMENT}){plain_text}){{0,{2 * MAX_CELLS}}}+"


def _compile_name(delimiters: str) -> re.Pattern[bytes]:
    return compile_pattern(rf'(?>[\s,]++|{_COMMENT})*+({_STRING}|(?>[^{delimiters},"/]++|{_SLASH}){{1,1000}}+)')


_PROPERTIES = rf"[\s;]*+(?>(?:{_COMMENT}|property\b{_create_text_pattern(';')};)[\s;]*+)*+"
# The text extends to the last ")", because an unquoted name may contain parentheses.
_PARENTHESIZED = rf"\(((?>{_create_text_pattern(');{}')}\)){{1,{MAX_VARIABLES}}}+)"
_BLOCK_KEYWORD = compile_pattern(r"(network|variable|probability)\b")
_HEADER = compile_pattern(rf"({_create_text_pattern(';{}')})\{{")
_FAMILY = compile_pattern(rf"{_PARENTHESIZED}{_GAP}\{{")
_CHILD = compile_pattern(rf"{_create_text_pattern('|')}\|")
_TYPE = compile_pattern(rf"{_PROPERTIES}type\b{_GAP}discrete{_GAP}\[{_GAP}([0-9]{{1,18}}){_GAP}\]{_GAP}\{{")
_STATES = compile_pattern(_create_text_pattern("{}"))
_CLOSING_BRACE = compile_pattern(r"\}")
_BLOCK_END = compile_pattern(rf"{_PROPERTIES}(\}})?")
_ANNOTATION = compile_pattern(rf'property\s++{ANNOTATION_KEY}\s*+=\s*+"([^"]*+)"')
_NETWORK_BODY = compile_pattern(rf"{_PROPERTIES}{_create_text_pattern('{}')}")
# Group 2 holds a short row's numbers, unless a comment interrupts them.
_STATEMENT = compile_pattern(
    rf'{_PROPERTIES}(?:{_PARENTHESIZED}(?:([^;{{}}"/]{{1,4096}}+);)?|(table|default)\b|(\}}))?'
)
# A faster equivalent of _STATEMENT for a short row without quoted names, comments or further parentheses.
_PLAIN_ROW = re.compile(rb'\s*+\(([^);{}"/]*+\))([^);{}"/]{1,4096}+);')
_STATEMENT_END = compile_pattern(r";|(?=\})")
_UNCLOSED_TEXT = compile_pattern(rf'{_create_text_pattern(";{}")}(?:(")|/\*)')
_SHORT_PLAIN_TEXT = compile_pattern(r'[^"/]{0,4096}+')
_NAME = _compile_name(r"\s")
_NAME_WITH_SPACES = _compile_name("")
_NUMBERS = NumberSyntax(",", _COMMENT, ";{}/")


@dataclass
class _Block:
    """The statements of a probability block. Row i has its parent states between key_spans[2i] and [2i + 1]."""

    definition: Definition
    key_spans: "array[int]" = field(default_factory=lambda: array("q"))
    row_lengths: "array[int]" = field(default_factory=lambda: array("q"))
    numbers: "array[float]" = field(default_factory=lambda: array("d"))
    lists: dict[str, FloatArray] = field(default_factory=dict)


def parse_bif(data: bytes) -> tuple[Network, FloatArray | None]:
    """Return the network in `data`, and its CPDs unless it has no probabilities at all."""
    return _Parser(data).parse_file()


class _Parser(Scanner):
    def __init__(self, data: bytes) -> None:
        super().__init__(data, _GAP)
        self._builder = NetworkBuilder("probability block")
        self._blocks: list[_Block] = []
        self._annotations: dict[str, bytes] = {}
        # A default row may be unused, so it does not count against the numbers of the tables.
        self._default_quota = Quota(MAX_CELLS, "number of cells")
        self._numbers_by_text: dict[bytes, array[float]] = {}
        self._configurations_by_parent_states: dict[tuple[tuple[str, ...], ...], dict[bytes, int]] = {}
        self._state_codes: dict[str, dict[str, int]] = {}

    def parse_file(self) -> tuple[Network, FloatArray | None]:
        block_quota = Quota(3 * MAX_VARIABLES, "number of blocks")
        while self.skip_gap():
            block_quota.consume()
            line_number = self.get_line_number()
            keyword = self.expect(_BLOCK_KEYWORD, "a network, variable or probability block")[1].lower()
            if keyword == b"variable":
                self._parse_variable(line_number)
            elif keyword == b"probability":
                self._parse_statements(self._parse_family(line_number))
            else:
                self.expect(_HEADER, "the network's name and '{'")
                self.accept(_NETWORK_BODY)
                self.expect(_CLOSING_BRACE, "'}' to close the network block")
        network = self._builder.create_network()
        for block in self._blocks:
            if block.key_spans or block.lists:
                block.definition.table = self._create_table(network, block)
        return restore_names(network, self._annotations), self._builder.create_cpds(network)

    def create_syntax_error(self, description: str) -> NetworkError:
        if match := _UNCLOSED_TEXT.match(self.data, self.offset):
            self.offset = match.end()
            if match[1]:
                return self.create_error("A quoted name has no closing quotation mark.")
            return self.create_error("A comment that starts with '/*' has no closing '*/'.")
        return super().create_syntax_error(description)

    def _decode_name(self, token: bytes) -> str:
        text = self.decode_text(token.strip())
        if not text.startswith('"'):
            return text
        # A backslash that does not start a JSON escape sequence is an ordinary character.
        if "\\" in text:
            with suppress(ValueError):
                return str(json.loads(text))
        return text[1:-1]

    def _split_names(self, start: int, end: int, expected_count: int) -> list[str]:
        """Return at most one name more than `expected_count`. Unquoted names may contain spaces between commas."""
        if _SHORT_PLAIN_TEXT.fullmatch(self.data, start, end):
            text = self.data[start:end]
            tokens = text.replace(b",", b" ").split()
            if len(tokens) <= expected_count:
                return list(map(bytes.decode if text.isascii() else self.decode_text, tokens))
        tokens = list(islice(self.iterate_tokens(_NAME, start, end), expected_count + 1))
        if len(tokens) > expected_count and self.data.find(b'"', start, end) < 0:
            tokens = list(islice(self.iterate_tokens(_NAME_WITH_SPACES, start, end), expected_count + 1))
        return list(map(self._decode_name, tokens))

    def _iterate_names(self, start: int, end: int) -> Iterator[str]:
        return map(self._decode_name, self.iterate_tokens(_NAME, start, end))

    def _parse_variable(self, line_number: int) -> None:
        names = self._split_names(*self.expect(_HEADER, "a variable's name and '{'").span(1), 1)
        if len(names) != 1:
            raise create_line_error(line_number, "Expected one name after 'variable'.")
        variable = f"Variable {quote_text(names[0])}"
        if not (type_match := self.accept(_TYPE)):
            raise create_line_error(
                line_number,
                f"{variable} must be declared as 'type discrete [ N ] {{ STATE, ... }};'. "
                "Other variable types are not supported.",
            )
        state_count = int(type_match[1])
        self._builder.state_quota.consume(state_count)
        span = self.expect(_STATES, "states").span()
        self.expect(_CLOSING_BRACE, f"'}}' after the states of {quote_text(names[0])}")
        states = self._split_names(*span, state_count)
        if len(states) != state_count:
            listed = len(states) if len(states) < state_count else "more"
            raise create_line_error(line_number, f"{variable} declares {state_count} states but lists {listed}.")
        if not self.expect(_BLOCK_END, "properties")[1]:
            raise self.create_syntax_error(f"'}}' to close the block of {quote_text(names[0])}")
        self._builder.add_variable(names[0], states, line_number)
        if annotation := _ANNOTATION.search(self.data, type_match.start(), self.offset):
            self._annotations[names[0]] = annotation[1]

    def _parse_family(self, line_number: int) -> Definition:
        description = "'( VARIABLE | PARENT, ... ) {' after 'probability'"
        match = self.expect(_FAMILY, description)
        start, end = match.start(1), match.end(1) - 1
        if child_match := _CHILD.match(self.data, start, end):
            children = self._split_names(start, child_match.end() - 1, 1)
            parents = self._iterate_names(child_match.end(), end)
        else:
            parents = self._iterate_names(start, end)
            children = list(islice(parents, 1))
        if len(children) != 1:
            self.offset = match.start()
            raise self.create_syntax_error(description)
        return self._builder.add_definition(children[0], parents, line_number)

    def _parse_statements(self, definition: Definition) -> None:
        block, child = _Block(definition), definition.child
        self._blocks.append(block)
        while match := _PLAIN_ROW.match(self.data, self.offset) or _STATEMENT.match(self.data, self.offset):
            self.offset = match.end()
            if match.lastindex in (1, 2):
                self._parse_row(block, match)
            elif match[3]:
                self._parse_list(block, match[3].lower().decode())
            elif match[4]:
                return
            elif self.offset == len(self.data) or _BLOCK_KEYWORD.match(self.data, self.offset):
                message = f"The probability block of {quote_text(child)} has no closing brace."
                raise create_line_error(definition.line_number, message)
            else:
                break
        raise self.create_syntax_error(
            f"'table', 'default' or parent states in parentheses in the CPD of {quote_text(child)}"
        )

    def _read_statement_numbers(self, child: str) -> "array[float]":
        description = f"the CPD of {quote_text(child)}"
        numbers = self.read_numbers(_NUMBERS, MAX_CELLS, description)
        check_limit(len(numbers), MAX_CELLS, "number of cells")
        self.expect(_STATEMENT_END, f"';' after the numbers in {description}")
        return numbers

    def _parse_list(self, block: _Block, keyword: str) -> None:
        child = block.definition.child
        if keyword in block.lists or (keyword == "table" and block.key_spans):
            raise self.create_error(f"The {keyword} in the CPD of {quote_text(child)} duplicates earlier rows.")
        block.lists[keyword] = np.frombuffer(self._read_statement_numbers(child))
        (self._builder.number_quota if keyword == "table" else self._default_quota).consume(len(block.lists[keyword]))

    def _parse_row(self, block: _Block, match: re.Match[bytes]) -> None:
        text = match[2]
        numbers = self._numbers_by_text.get(text)
        if numbers is None and text:
            try:
                numbers = array("d", map(float, _NUMBERS.split_run(text)))
            except ValueError:
                pass  # _read_statement_numbers reports the invalid number.
            else:
                if len(self._numbers_by_text) < _MAX_CACHE_SIZE:
                    self._numbers_by_text[text] = numbers
        if numbers is None:
            self.offset = match.end(1)
            numbers = self._read_statement_numbers(block.definition.child)
        if "table" in block.lists or len(block.row_lengths) == block.definition.cell_count:
            raise self.create_error(f"The CPD of {quote_text(block.definition.child)} has duplicate rows.")
        self._builder.number_quota.consume(len(numbers) or 1)
        block.key_spans.extend(match.span(1))
        block.row_lengths.append(len(numbers))
        block.numbers.extend(numbers)

    def _create_table(self, network: Network, block: _Block) -> FloatArray:
        child, line_number = block.definition.child, block.definition.line_number
        variable = network.variable_indices[child]
        state_count = network.state_counts[variable]
        cell_count = int(network.cell_offsets[variable + 1] - network.cell_offsets[variable])
        for keyword, numbers in block.lists.items():
            if len(numbers) != (expected_count := cell_count if keyword == "table" else state_count):
                raise create_line_error(line_number, describe_count(child, expected_count, len(numbers)))
        if "table" in block.lists:
            # In a table, the child's state varies slowest.
            return block.lists["table"].reshape(state_count, -1).T.ravel()
        rows = np.empty((cell_count // state_count, state_count))
        has_row = bytearray(len(rows))
        configurations = self._find_configurations(network, block, has_row)
        if "default" in block.lists:
            rows[:] = block.lists["default"]
        elif len(configurations) < len(rows):
            raise create_line_error(line_number, f"The {describe_row(network, variable, has_row.index(0))} is missing.")
        rows[configurations] = np.frombuffer(block.numbers).reshape(-1, state_count)
        return rows.ravel()

    def _find_configurations(self, network: Network, block: _Block, has_row: bytearray) -> list[int]:
        """Return the parent configuration of each of the block's rows, and mark it in `has_row`."""
        child = block.definition.child
        state_count = len(network.states[child])
        parent_states = tuple(network.states[parent] for parent in block.definition.parents)
        cache = self._configurations_by_parent_states.setdefault(parent_states, {})
        configurations = []
        for self.offset, end, length in zip(
            block.key_spans[::2], block.key_spans[1::2], block.row_lengths, strict=True
        ):
            key = self.data[self.offset : end]
            if (configuration := cache.get(key)) is None:
                configuration = self._parse_configuration(block.definition, end - 1)
                if len(cache) < _MAX_CACHE_SIZE:
                    cache[key] = configuration
            if length != state_count:
                raise self.create_error(describe_count(child, state_count, length))
            if has_row[configuration]:
                row = describe_row(network, network.variable_indices[child], configuration)
                raise self.create_error(f"The {row} is a duplicate.")
            has_row[configuration] = True
            configurations.append(configuration)
        return configurations

    def _parse_configuration(self, definition: Definition, end: int) -> int:
        states = self._split_names(self.offset, end, len(definition.parents))
        if len(states) != len(definition.parents):
            self.offset -= 1
            raise self.create_syntax_error(
                f"a CPD row of {quote_text(definition.child)} that starts with a state for each of its "
                f"{len(definition.parents)} parents and ends with ';'"
            )
        configuration = 0
        for parent, state in zip(definition.parents, states, strict=True):
            if parent not in self._state_codes:
                self._state_codes[parent] = {state: code for code, state in enumerate(self._builder.states[parent])}
            codes = self._state_codes[parent]
            if state not in codes:
                raise self.create_error(describe_unknown_state(definition.child, parent, state, codes))
            configuration = configuration * len(codes) + codes[state]
        return configuration
