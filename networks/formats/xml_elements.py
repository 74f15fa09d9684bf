"""Incremental parsing of XML in bounded memory. Entities are refused, so nothing is expanded or fetched."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import BytesIO
from typing import NoReturn
from xml.parsers import expat

from streambn.errors import NetworkError, quote_text
from streambn.limits import MAX_CELLS, check_limit
from streambn.networks.formats.builder import NetworkBuilder
from streambn.networks.formats.quotas import MAX_DEPTH, MAX_ITEMS, Quota, check_token_size
from streambn.networks.formats.scanner import NumberSyntax, Scanner, create_line_error
from streambn.networks.network import FloatArray

_NUMBERS = NumberSyntax()
_CHUNK_BYTES = 2**17
# XML forbids whitespace before its declaration, but templates and copied text often have some.
_LEADING_WHITESPACE = re.compile(rb"(?:\xef\xbb\xbf)?\s++(?=<\?xml)")
# The parser visits each declared attribute at each element.
_MAX_DECLARED_ATTRIBUTES = 200
_FREE_ATTRIBUTES_PER_STATE = 4


@dataclass(slots=True)
class Element:
    """`path` holds the lower-case tags below the root. `text` is in UTF-8, without that of child elements."""

    path: tuple[str, ...]
    attributes: dict[str, str]
    line_number: int
    parent: "Element | None"
    text: BytesIO

    def create_scanner(self) -> Scanner:
        return Scanner(self.text.getvalue(), first_line_number=self.line_number)

    def get_name(self) -> str:
        """Return the text as a name, without surrounding whitespace."""
        check_token_size(self.text.tell())
        return self.text.getvalue().strip().decode()


def iterate_elements(data: bytes, root_tag: str, state_tag: str, state_quota: Quota) -> Iterator[Element]:
    """Yield each element when it ends. Those named `state_tag` count against `state_quota`."""
    # Parsing millions of elements takes seconds, so their tags are counted first.
    check_limit(data.count(f"<{state_tag}".encode()), MAX_CELLS, "number of cells")
    skipped_line_count = 0
    if whitespace := _LEADING_WHITESPACE.match(data):
        skipped_line_count, data = data.count(b"\n", 0, whitespace.end()), data[whitespace.end() :]
    collector = _Collector(root_tag, state_tag, state_quota, skipped_line_count)
    for offset in range(0, len(data) + 1, _CHUNK_BYTES):
        end = offset + _CHUNK_BYTES
        try:
            collector.parser.Parse(data[offset:end], end > len(data))
        except NetworkError:
            raise
        except expat.ExpatError as error:
            message = f"The text is not well-formed XML: {expat.ErrorString(error.code)}."
            raise create_line_error(skipped_line_count + error.lineno, message) from None
        except (LookupError, ValueError) as error:
            raise NetworkError(f"Cannot use the XML declaration's encoding: {error}. Save the file as UTF-8.") from None
        yield from collector.ended_elements
        collector.ended_elements.clear()
        if end <= len(data):
            # The parser scans an unfinished tag or comment again with each chunk. The prolog counts as one token.
            check_token_size(end - (collector.parser.CurrentByteIndex if collector.has_root else 0))


def read_element_table(builder: NetworkBuilder, element: Element, child: str) -> FloatArray | None:
    """Return the numbers in the text of `element`, or None if it is blank."""
    table = builder.read_table(element.create_scanner(), _NUMBERS, child)
    return table if len(table) else None


class _Collector:
    def __init__(self, root_tag: str, state_tag: str, state_quota: Quota, skipped_line_count: int) -> None:
        self._skipped_line_count = skipped_line_count
        self.ended_elements: list[Element] = []
        self.has_root = False
        self._root_tag, self._state_tag = root_tag, state_tag.lower()
        self._element: Element | None = None
        self._state_quota = state_quota
        self._item_quota = Quota(MAX_ITEMS, "number of XML elements and attributes other than states")
        declaration_quota = Quota(_MAX_DECLARED_ATTRIBUTES, "number of attributes in the DTD")
        self.parser = expat.ParserCreate()
        self.parser.buffer_text = True
        self.parser.specified_attributes = True
        self.parser.StartElementHandler = self._start_element
        self.parser.EndElementHandler = self._end_element
        self.parser.CharacterDataHandler = self._add_text
        self.parser.EntityDeclHandler = self.parser.SkippedEntityHandler = self._refuse_entity
        self.parser.AttlistDeclHandler = lambda *declaration: declaration_quota.consume()

    def _get_line_number(self) -> int:
        return self._skipped_line_count + self.parser.CurrentLineNumber

    def _start_element(self, tag: str, attributes: dict[str, str]) -> None:
        parent, line_number, folded_tag = self._element, self._get_line_number(), tag.lower()
        if parent is None and folded_tag != self._root_tag.lower():
            message = f"Expected the root element {quote_text(self._root_tag)}, but found {quote_text(tag)}."
            raise create_line_error(line_number, message)
        self.has_root = True
        path = (*parent.path, folded_tag) if parent else ()
        check_limit(len(path), MAX_DEPTH, "nesting depth")
        if folded_tag != self._state_tag or len(attributes) > _FREE_ATTRIBUTES_PER_STATE:
            self._item_quota.consume(1 + len(attributes))
        else:
            self._state_quota.consume()
        self._element = Element(path, attributes, line_number, parent, BytesIO())

    def _end_element(self, tag: str) -> None:
        if self._element:
            self.ended_elements.append(self._element)
            self._element = self._element.parent

    def _add_text(self, text: str) -> None:
        if self._element:
            self._element.text.write(text.encode())

    def _refuse_entity(self, name: str, *details: object) -> NoReturn:
        message = f"The XML entity {quote_text(name)} is not supported. Replace it by its text."
        raise create_line_error(self._get_line_number(), message)
