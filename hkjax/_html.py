"""The one place that writes HTML. All text is escaped here, so users' names stay text."""

import html
from collections.abc import Mapping, Sequence
from typing import TypeAlias

# Under each heading, rows of cells. A short row's last cell spans the columns that are left.
Sections: TypeAlias = Mapping[str, Sequence[Sequence[str]]]

_NUMBER_COLUMN = 1


def page(title: str, headline: str, sections: Sections, bullets: Sequence[str]) -> str:
    """A block whose classes keep Jupyter from reading dollar signs as mathematics."""
    top = f"<b>{html.escape(title)}</b>: {html.escape(headline)}"
    items = "".join(f'<li style="white-space:pre-wrap">{html.escape(each)}</li>' for each in bullets)
    parts = [top, _table(sections) if sections else "", f"<ul>{items}</ul>" if items else ""]
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table(sections: Sections) -> str:
    width = max((len(row) for rows in sections.values() for row in rows), default=1)
    lines = ["<table>"]
    for heading, rows in sections.items():
        lines.append(f'<tr><th colspan="{width}" style="text-align:left">{html.escape(heading)}</th></tr>')
        lines += [_row(row, width) for row in rows]
    return "\n".join([*lines, "</table>"])


def _row(cells: Sequence[str], width: int) -> str:
    markup = ""
    for column, cell in enumerate(cells):
        span = width - column if column == len(cells) - 1 else 1
        is_number = column == _NUMBER_COLUMN and span == 1
        style = "text-align:right;white-space:nowrap" if is_number else "text-align:left"
        markup += f'<td colspan="{span}" style="{style}">{html.escape(cell)}</td>'
    return f"<tr>{markup}</tr>"
