"""Turn a table of numbers and text into the matrix that a program sees."""

from __future__ import annotations

import unicodedata
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from .._common import Array, option
from ..programs import one_hot_mask
from ._numbers import FLAGS, whole
from ._table import name_key

MOST_COLUMNS = 1000


@dataclass(frozen=True)
class Spelling:
    """Unless ``exact``, labels that differ in case, padding or a final full stop are one."""

    exact: bool = False

    def key(self, text: object) -> str:
        if (flag := FLAGS.get(str(text).casefold())) is not None:
            return str(flag)
        if self.exact:
            return whole(unicodedata.normalize("NFC", str(text)))
        return whole(name_key(str(text))).removesuffix(".")

    def labels(self, values: pd.Series) -> list[str]:
        """The first spelling of each label, in the order of their keys."""
        first: dict[str, str] = {}
        for value in values.dropna().unique():
            first.setdefault(self.key(value), str(value))
        return [first[key] for key in sorted(first)]

    def positions(
        self, values: pd.Series, labels: list[str], notes: list[str] | None = None
    ) -> Array:
        """Each value's position among the labels, or -1. A note lists those that were respelled."""
        places = {self.key(label): index for index, label in enumerate(labels)}
        codes, uniques = pd.factorize(values)
        found, exact = [places.get(self.key(value), -1) for value in uniques], Spelling(True).key
        merged = [
            f"{value!r} as {labels[place]!r}"
            for value, place in zip(uniques, found)
            if place >= 0 and exact(value) != exact(labels[place])
        ]
        if merged and notes is not None:
            more = f" and {len(merged) - 5:,} more" if len(merged) > 5 else ""
            notes.append(
                f"Column {values.name!r} has spellings that were merged: {', '.join(merged[:5])}"
                f"{more}. Fit with {option('keep_spellings', True)} to keep them apart."
            )
        return np.array([*found, -1])[codes]


@dataclass(frozen=True)
class Column:
    """One input column. ``fill`` is its median, or its most frequent category."""

    name: str
    fill: float | str
    categories: list[str] = field(default_factory=list)
    shares: list[float] = field(default_factory=list)

    @property
    def kept(self) -> slice:
        """Two categories need one indicator; more get one each."""
        return slice(1 if len(self.categories) == 2 else 0, None)

    @property
    def names(self) -> list[str]:
        return [f"{self.name}={each}" for each in self.categories[self.kept]] or [self.name]


@dataclass(frozen=True)
class Encoder:
    columns: list[Column]
    keep_spellings: bool = False

    @classmethod
    def fit(cls, frame: pd.DataFrame, keep_spellings: bool = False) -> Encoder:
        columns, spelling = [], Spelling(keep_spellings)
        for name, values in frame.items():
            if values.isna().all():
                raise ValueError(f"Column {name!r} has no values in the training rows.")
            if pd.api.types.is_numeric_dtype(values):
                columns.append(Column(str(name), float(values.median())))
                continue
            labels = spelling.labels(values)
            counts = np.bincount(spelling.positions(values.dropna(), labels))
            shares = (counts / counts.sum()).tolist()
            columns.append(Column(str(name), labels[counts.argmax()], labels, shares))
        encoder = cls(columns, keep_spellings)
        if len(names := encoder.names) > MOST_COLUMNS:
            widest = max(columns, key=lambda column: len(column.names))
            raise ValueError(
                f"The features encode to {len(names):,} columns; the limit is {MOST_COLUMNS:,}, "
                f"as the pairs to balance grow with the square. {widest.name!r} makes "
                f"{len(widest.names):,} of them; choose fewer with {option('features')} or "
                f"{option('exclude')}."
            )
        if len(set(names)) < len(names):
            raise ValueError("A column has the same name as another's category; rename it.")
        return encoder

    @property
    def names(self) -> list[str]:
        return [name for column in self.columns for name in column.names]

    @property
    def spelling(self) -> Spelling:
        return Spelling(self.keep_spellings)

    @property
    def balance_mask(self) -> Array:
        return one_hot_mask([column.name for column in self.columns for _ in column.names])

    def transform(self, frame: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
        """The matrix, with missing values filled in, and a note for each column with new labels.

        A category that training never saw gets the training shares of the others.
        """
        blocks = []
        notes: list[str] = []
        for column in self.columns:
            values = frame[column.name]
            if not column.categories:
                if pd.isna(column.fill) and values.isna().any():
                    raise ValueError(f"This model has no value to impute in {column.name!r}.")
                blocks.append(values.astype(float).fillna(column.fill).to_numpy()[:, None])
                continue
            values = values.astype(object).where(values.notna(), column.fill)
            positions = self.spelling.positions(values, column.categories, notes)
            if (unseen := positions < 0).any():
                listed = ", ".join(map(repr, self.spelling.labels(values[unseen])[:5]))
                notes.append(
                    f"Column {column.name!r} has categories unseen in training ({listed}) in "
                    f"{unseen.sum():,} row(s); they are treated as the average category."
                )
            rows = np.vstack([np.eye(len(column.categories)), column.shares])
            blocks.append(rows[positions, column.kept])
        return pd.DataFrame(np.hstack(blocks), frame.index, self.names), notes
