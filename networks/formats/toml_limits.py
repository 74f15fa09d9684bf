"""Limits on a TOML network file, checked before the parser, which takes seconds for each million values.

These are counts of byte patterns, each made in one pass. They do not validate the syntax, and an unusual layout may
escape one of them. `Network` applies the exact limits to whatever is parsed.
"""

import re
from itertools import islice

from streambn.errors import LimitError
from streambn.limits import MAX_CELLS, check_limit
from streambn.networks.formats.quotas import MAX_DEPTH, MAX_ITEMS, MAX_TOKEN_BYTES, Quota, check_token_size

# The writer uses at most three lines for a cell and one for a state. Commas and brackets are no more frequent.
_MAX_SEPARATORS = 4 * MAX_CELLS + MAX_ITEMS
_SEPARATORS = {"lines": b"\n", "commas": b",", "arrays": b"[", "inline tables": b"{"}
# The parser needs about a kilobyte for each key.
_MAX_KEYS = MAX_ITEMS // 2
_KEY = re.compile(rb"\n[ \t]*+\[*+[A-Za-z]")
# The parser's time and memory are quadratic in the number of a dotted key's parts. Group 1 is a part past the limit.
_KEY_PART = rb"""[ \t]*+(?:[\w-]++|"(?>[^"\\\n]++|\\.)*+"|'[^'\n]*+')[ \t]*+\."""
_DOTTED_KEY = re.compile(rb"\.(?>%s){3,%d}+(%s)?" % (_KEY_PART, MAX_DEPTH - 1, _KEY_PART))
_CPD = re.compile(rb"\n[ \t]*+cpd[ \t]*+=(?>[\s0-9.,+\-eE\[\]]++|#[^\n]*+)*+")
_COMMENT = re.compile(rb"#[^\n]*+")
_ITEM_ENDS = bytes.maketrans(b"123456789']", b'000000000",')


def check_toml_limits(data: bytes) -> None:
    """Raise `LimitError` if `data` is evidently past a limit."""
    for quantity, separator in _SEPARATORS.items():
        check_limit(data.count(separator), _MAX_SEPARATORS, f"number of {quantity}")
    for end in range(2 * MAX_TOKEN_BYTES, len(data), MAX_TOKEN_BYTES):
        start = end - 2 * MAX_TOKEN_BYTES
        if data.find(b"\n", start, end) == data.find(b",", start, end) == -1:
            check_token_size(end - start)
    cell_quota = Quota(MAX_CELLS, "number of cells")
    for match in _CPD.finditer(data):
        cell_quota.consume(_count_items(_COMMENT.sub(b"", match[0]), b"0"))
    structure = _CPD.sub(b"", data)
    # A network has at least as many cells as states and arcs, whose names are strings or numbers.
    Quota(MAX_CELLS, "number of cells").consume(max(_count_items(structure, b'"'), _count_items(structure, b"0")))
    if any(islice(_KEY.finditer(structure), _MAX_KEYS, None)):
        raise LimitError(f"The number of keys is above the limit of {_MAX_KEYS:,}.")
    if any(match[1] for match in _DOTTED_KEY.finditer(structure)):
        raise LimitError(f"The nesting depth of a dotted key is above the limit of {MAX_DEPTH}.")


def _count_items(text: bytes, last_character: bytes) -> int:
    """Count the array items that end in a digit, if `last_character` is 0, or in a quotation mark, if it is one."""
    return text.translate(_ITEM_ENDS, b" \t\r\n").count(last_character + b",")
