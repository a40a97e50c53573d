"""An answer in brief, as text, as notebook HTML and as LaTeX."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from ._latex import latex_number, latex_row, latex_text
from ._numbers import number


def largest_dual(dual: Any) -> float:
    """A vector constraint is represented by its largest dual value."""
    values = np.concatenate(
        [np.ravel(part) for part in (dual if isinstance(dual, list) else [dual])]
    )
    return float(values[np.abs(values).argmax()])


_RELATIONS = {"<=": r"$\le$", ">=": r"$\ge$", "==": "$=$"}


def _tabular(table: pd.DataFrame) -> str:
    def cell(entry: Any) -> str:
        if isinstance(entry, str):
            return _RELATIONS.get(entry) or latex_text(entry)
        return f"${latex_number(number(entry))}$"

    depth = table.index.nlevels
    layout = "l" * depth + "".join("r" if x.kind == "f" else "l" for x in table.dtypes)
    header = latex_row([""] * depth + [*map(latex_text, table.columns)])
    rows = [
        latex_row([*map(latex_text, name if depth > 1 else [name]), *map(cell, entries)])
        for name, *entries in table.itertuples()
    ]
    rule = r"\hline"
    lines = [rf"\begin{{tabular}}{{{layout}}}", rule, header, rule, *rows, rule, r"\end{tabular}"]
    return "\n".join(lines)


@dataclass(frozen=True, repr=False)
class Summary:
    """A fitted model, or a result of `stablecvx.alternate`, in brief.

    It prints as text, and shows as HTML in a notebook.

    Attributes
    ----------
    title
        The estimator, its solver and its number of rounds.
    coefficients, bounds
        Data frames.
    facts, warnings
        Lists of sentences.
    """

    title: str
    coefficients: pd.DataFrame
    bounds: pd.DataFrame
    facts: list[str]
    warnings: list[str]

    @property
    def _tables(self) -> list[pd.DataFrame]:
        return [table for table in (self.coefficients, self.bounds) if not table.empty]

    def to_latex(self) -> str:
        """Both tables, each as a ``tabular`` that needs no package. The sentences are left out."""
        return "\n\\par\\medskip\n".join(map(_tabular, self._tables)) + "\n"

    def __repr__(self) -> str:
        tables = [table.to_string(float_format=number) for table in self._tables]
        notes = [*self.facts, *(f"Warning: {warning}" for warning in self.warnings)]
        return "\n\n".join([self.title, *tables, "\n".join(notes)])

    def _repr_html_(self) -> str:
        tables = [table.to_html(float_format=number) for table in self._tables]
        notes = [*self.facts, *(f"Warning: {warning}" for warning in self.warnings)]
        items = "".join(f"<li>{escape(note)}</li>" for note in notes)
        return f"<h4>{escape(self.title)}</h4>{''.join(tables)}<ul>{items}</ul>"
