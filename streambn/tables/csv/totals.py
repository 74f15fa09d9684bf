"""Recognition of the row of totals that spreadsheets and reports append to a table."""

import re

from streambn.tables.csv.tokenizer import split_fields, unquote_field

_LABEL = r"(?:grand )?totals?|sum|summe|gesamt(?:ergebnis)?|totale|totaal|total g[eé]n[eé]ral"
_LABEL_PATTERN = re.compile(rf"\s*(?:{_LABEL})\s*:?\s*", re.IGNORECASE)
_QUICK_PATTERN = re.compile(b"tota|sum|gesamt", re.IGNORECASE)
_AMOUNT_PATTERN = re.compile(r"[-+$€£%()0-9.,'\s]*(?:[eE][-+]?[0-9]+)?")


def find_totals_row(chunk: bytes, previous_chunk: bytes, separator: str) -> tuple[int, list[str]] | None:
    """Return the offset of the last line that is not blank, if it has a label such as Total and otherwise only numbers.

    Also return its values without the numbers. A label that an earlier line of either chunk has too is a value.
    """
    stop = len(chunk)
    while True:
        start = chunk.rfind(b"\n", 0, stop - 1) + 1
        if not start or chunk[start:stop].strip(f' \n"{separator}'.encode()):
            break
        stop = start
    if not _QUICK_PATTERN.search(chunk, start, stop):
        return None
    values = list(map(unquote_field, split_fields(chunk[start : stop - 1].decode(errors="replace"), separator) or []))
    texts = ["" if _AMOUNT_PATTERN.fullmatch(value) else value for value in values]
    labels = list(filter(None, texts))
    if len(labels) != 1 or not _LABEL_PATTERN.fullmatch(labels[0]) or not re.search("[0-9]", "".join(values)):
        return None
    delimiter = f'[\n"{re.escape(separator)}]'
    earlier_text = b"".join((b"\n", previous_chunk, chunk[:start]))
    return None if re.search(f"{delimiter}{re.escape(labels[0])}{delimiter}".encode(), earlier_text) else (start, texts)
