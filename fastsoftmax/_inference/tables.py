"""A table of estimates as text and as HTML."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from html import escape
from typing import Any

from .._types import Array

WIDTH = 100  # characters in a line
CELL = 12  # which holds any number of five digits, with its sign and exponent
SMALLEST_P = 1e-4


def p_value(p: float) -> str:
    return f"<{SMALLEST_P:g}" if p < SMALLEST_P else f"{p:.4f}"


def _formatted(column: str, value: float) -> str:
    if column == "z":
        return f"{value:.2f}"
    return p_value(value) if column == "p_value" else f"{value:.5g}"


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    heading: list[str]
    classes: list[Any]
    terms: list[Any]
    columns: dict[str, Array]  # Each is (classes x terms).

    def _rows(self, place: int) -> Iterator[tuple[str, list[str]]]:
        for i, term in enumerate(self.terms):
            yield str(term), [_formatted(c, values[place, i]) for c, values in self.columns.items()]

    def __repr__(self) -> str:
        labels = [f"class {label}" for label in self.classes]
        longest = max(len(str(name)) for name in labels + self.terms)
        room = min(longest, WIDTH - (CELL + 1) * len(self.columns))

        def row(name: str, cells: list[str]) -> list[str]:
            *above, last = textwrap.wrap(name, room) or [""] if len(name) > room else [name]
            return [*above, last.ljust(room) + "".join(f" {cell:>{CELL}}" for cell in cells)]

        lines = [part for line in self.heading for part in textwrap.wrap(line, WIDTH)]
        for place, label in enumerate(labels):
            lines += ["", *row(label, list(self.columns))]
            lines.append("-" * len(lines[-1]))
            lines += [line for name, cells in self._rows(place) for line in row(name, cells)]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def row(name: str, cells: list[str], tag: str) -> str:
            rest = "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)
            return f"<tr><th>{escape(name)}</th>{rest}</tr>"

        lines = [f"<p>{'<br>'.join(map(escape, self.heading))}</p>", "<table>"]
        for place, label in enumerate(self.classes):
            lines.append(row(f"class {label}", list(self.columns), "th"))
            lines += [row(name, cells, "td") for name, cells in self._rows(place)]
        return "\n".join([*lines, "</table>"])
