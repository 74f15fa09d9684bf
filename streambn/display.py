"""Answers as HTML tables, for notebooks."""

from collections.abc import Iterable, Mapping
from html import escape


def format_html_table(rows: Iterable[Mapping[str, object]], summary: Mapping[str, object]) -> str:
    """Return `rows` under their keys, with `summary` as the caption. Keys without any value are left out."""
    rows = list(rows)
    names = list(dict.fromkeys(name for row in rows for name, value in row.items() if value is not None))
    caption = "; ".join(f"{name}: {_format_value(value)}" for name, value in summary.items() if value not in (None, []))
    lines = ["".join(f"<th>{escape(name)}</th>" for name in names)]
    lines += ["".join(f"<td>{_format_value(row.get(name))}</td>" for name in names) for row in rows]
    return f"<table><caption>{caption}</caption>{''.join(f'<tr>{line}</tr>' for line in lines)}</table>"


def _format_value(value: object) -> str:
    if isinstance(value, list):
        return ", ".join(map(_format_value, value))
    text = "" if value is None else f"{value:.6g}" if isinstance(value, float) else str(value)
    # A notebook typesets text between two dollar signs as mathematics, unless they are in different elements.
    return escape(text).replace("$", "<span>$</span>")
