"""Lines and tables, as text for a terminal or as HTML for a notebook.

Names from a model or a user pass through here, and must steer neither.
"""

import html
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Table:
    rows: Sequence[Sequence[str]]
    # For each column, "<" or ">".
    alignment: str
    heading: Sequence[str] | None = None


Block = str | Table


class Displayed:
    """Shows its `_blocks` in `print`, at the prompt and in a notebook."""

    def _blocks(self) -> list[Block]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return as_text(self._blocks())

    def __str__(self) -> str:
        return as_text(self._blocks())

    def _repr_html_(self) -> str:
        return as_html(self._blocks())


def as_text(blocks: Sequence[Block]) -> str:
    lines = []
    for block in blocks:
        lines += _table_lines(block) if isinstance(block, Table) else [block]
    return "\n".join(map(_printable, lines))


def as_html(blocks: Sequence[Block]) -> str:
    parts = [_table_html(b) if isinstance(b, Table) else f"<p>{_escaped(b)}</p>" for b in blocks]
    # The classes keep MathJax, old and new, from reading dollar signs in a name as a formula.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _table_lines(table: Table) -> list[str]:
    rows = [table.heading, *table.rows] if table.heading else table.rows
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for row in rows:
        columns = zip(row, table.alignment, widths, strict=True)
        cells = [f"{cell:{side}{width}}" for cell, side, width in columns]
        lines.append(f"  {'  '.join(cells)}".rstrip())
    return lines


def _table_html(table: Table) -> str:
    def row_html(row: Sequence[str], tag: str) -> str:
        sides = ["left" if side == "<" else "right" for side in table.alignment]
        cells = [
            f'<{tag} style="text-align: {side}">{_escaped(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        ]
        return f"<tr>{''.join(cells)}</tr>"

    head = f"<thead>{row_html(table.heading, 'th')}</thead>" if table.heading else ""
    body = "".join(row_html(row, "td") for row in table.rows)
    return f"<table>{head}<tbody>{body}</tbody></table>"


def _escaped(text: str) -> str:
    return html.escape(_printable(text))


def _printable(text: str) -> str:
    return "".join(character if character.isprintable() else "?" for character in text)
