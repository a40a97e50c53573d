"""An answer in brief, as text and as notebook HTML."""

from __future__ import annotations

from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from ._numbers import number


def largest_dual(dual: Any) -> float:
    """A vector constraint is represented by its largest dual value."""
    values = np.concatenate(
        [np.ravel(part) for part in (dual if isinstance(dual, list) else [dual])]
    )
    return float(values[np.abs(values).argmax()])


@dataclass(frozen=True, repr=False)
class Summary:
    """A fitted model in brief. It prints as text, and shows as HTML in a notebook.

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

    def __repr__(self) -> str:
        tables = [
            table.to_string(float_format=number) for table in (self.coefficients, self.bounds)
        ]
        notes = [*self.facts, *(f"Warning: {warning}" for warning in self.warnings)]
        return "\n\n".join([self.title, *tables, "\n".join(notes)])

    def _repr_html_(self) -> str:
        tables = [table.to_html(float_format=number) for table in (self.coefficients, self.bounds)]
        notes = [*self.facts, *(f"Warning: {warning}" for warning in self.warnings)]
        items = "".join(f"<li>{escape(note)}</li>" for note in notes)
        return f"<h4>{escape(self.title)}</h4>{''.join(tables)}<ul>{items}</ul>"
