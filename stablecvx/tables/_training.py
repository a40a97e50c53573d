"""From a table and the user's choices to the rows that a model is fitted to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from .._common import MOST_CLASSES, Array, check_count, holds_classes, option
from ._encoding import Encoder, Spelling
from ._rows import environments, usable_rows
from ._table import Table, listed


@dataclass(frozen=True)
class Recipe:
    """How a table becomes training rows. The fields are named like the command's flags."""

    target: str
    features: Sequence[str] = ()
    exclude: Sequence[str] = ()
    categorical: Sequence[str] = ()
    threshold: float | None = None
    method: str | None = None
    missing: str | None = None
    keep_spellings: bool = False
    env: Sequence[str] = ()
    env_width: float | None = None
    train_env: Sequence[str] = ()
    exempt: Sequence[Sequence[str]] = ()
    restarts: int = 0
    bootstrap: int | None = None

    def __post_init__(self) -> None:
        check_count(option("restarts"), self.restarts, 0)
        if self.bootstrap is not None:
            check_count(option("bootstrap"), self.bootstrap, 2)
        if any(len(pair) != 2 for pair in self.exempt):
            raise ValueError(f"exempt must list pairs of columns; got {self.exempt!r}.")
        for name, choices in {
            "method": ("dwr", "crlr", "srdo", "select"),
            "missing": ("drop", "impute"),
        }.items():
            if (value := getattr(self, name)) not in (None, *choices):
                raise ValueError(f"{name} must be one of {', '.join(choices)}; got {value!r}.")


@dataclass(frozen=True)
class Training:
    """X, y and ``environment`` cover the usable rows. A classifier's y indexes ``classes``."""

    table: Table
    recipe: Recipe
    target: str
    encoder: Encoder
    usable: Array  # which rows of the table are in X
    train: Array  # which rows of X to fit
    X: pd.DataFrame
    y: Array
    environment: Array | None
    classes: list[str]

    @property
    def rows(self) -> tuple[pd.DataFrame, Array]:
        return self.X[self.train], self.y[self.train]

    @property
    def positions(self) -> Array:
        """Where the training rows are in the frame that the table came from."""
        return self.table.cells.index.codes[1][self.usable][self.train]


def prepare(table: Table, recipe: Recipe, notes: list[str]) -> Training:
    target, spelling = table.find(recipe.target), Spelling(recipe.keep_spellings)
    y, classify = _target(table, target, recipe)
    environment = environments(table, recipe.env, recipe.env_width, spelling, notes)
    features = _features(table, target, recipe, notes)
    if not classify and target in table.find_all(recipe.categorical):
        raise ValueError(
            f"{option('categorical')} is for features. To classify a number, use "
            f"{option('method', 'crlr')}."
        )
    required = [y] if environment is None else [y, environment]
    usable = usable_rows(features, required, recipe.missing, notes)
    features, y = features[usable], y[usable]
    train = np.ones(len(y), dtype=bool)
    if recipe.train_env:
        if environment is None:
            raise ValueError(f"{option('train_env')} needs {option('env')}.")
        known = spelling.labels(environment[usable])
        wanted = listed(recipe.train_env, known)
        chosen = spelling.positions(pd.Series(wanted), known)
        if (chosen < 0).any():
            raise ValueError(
                f"No usable row is in the environment {wanted[chosen.argmin()]!r}; there are "
                f"{', '.join(known[:30])}."
            )
        train = np.isin(spelling.positions(environment[usable], known), chosen)
    if train.sum() < 2:
        raise ValueError(f"Fitting needs at least 2 rows, and there is {train.sum()}.")
    encoder = Encoder.fit(features[train], recipe.keep_spellings)
    X, unseen = encoder.transform(features)
    notes += unseen
    classes, values = [], y.to_numpy()
    if classify:
        classes = spelling.labels(y[train])
        if len(classes) < 2:
            raise ValueError(
                f"The target has only one class, {classes[0]!r}, in the training rows."
            )
        if len(classes) > MOST_CLASSES:
            raise ValueError(
                f"The target has {len(classes)} classes, and the limit is {MOST_CLASSES}."
            )
        if table.is_numeric(target) and not table.is_flag(target):
            classes.sort(key=float)
        if ((values := spelling.positions(y, classes, notes)) < 0).any():
            raise ValueError(f"The class {y[values < 0].iloc[0]!r} is not in the training rows.")
    groups = None if environment is None else environment[usable].to_numpy()
    return Training(table, recipe, target, encoder, usable, train, X, values, groups, classes)


def _target(table: Table, name: str, recipe: Recipe) -> tuple[pd.Series, bool]:
    if table.text(name).isna().all():
        raise ValueError(f"The target {name!r} has no values.")
    if recipe.method == "dwr":
        if recipe.threshold is not None or not table.is_numeric(name):
            raise ValueError(
                f"{option('method', 'dwr')} is a regression: it needs a numeric target and no "
                f"{option('threshold')}."
            )
    elif recipe.method == "crlr" or recipe.threshold is not None or not table.is_numeric(name):
        return table.labels(name, recipe.threshold), True
    values = table.numbers(name)
    typed = values.astype("category") if name in table.categories else values
    if recipe.method != "dwr" and holds_classes(typed):
        return table.labels(name, None), True
    return values, False


def _features(table: Table, target: str, recipe: Recipe, notes: list[str]) -> pd.DataFrame:
    asked, categorical = (table.find_all(names) for names in (recipe.features, recipe.categorical))
    categorical += [name for name in table.categories if table.is_coded_category(name)]
    if target in asked:
        raise ValueError(f"The target {target!r} cannot also be a feature.")
    excluded = {target, *table.find_all(recipe.exclude)}
    if not asked:
        excluded |= {
            *table.find_all(recipe.env),
            *(["file"] if table.cells.index.levshape[0] > 1 else []),
        }
    names = [
        name for name in table.cells.columns if name not in excluded and name in (asked or [name])
    ]
    if not asked:
        reasons = {
            name: why
            for name in names
            if name not in categorical and (why := table.unsuitable(name))
        }
        names = [name for name in names if name not in reasons]
        if reasons:
            left = ", ".join(f"{name} ({why})" for name, why in reasons.items())
            notes.append(f"Left out: {left}. Name a column in {option('features')} to use it.")
        notes += [
            f"Column {name!r} is used as a number, but may be a spreadsheet's dates without their "
            f"format. If so, name it in {option('exclude')}."
            for name in names
            if name not in categorical and table.may_be_serial_dates(name)
        ]
    if not names:
        raise ValueError(f"No column is left to be a feature; name some with {option('features')}.")
    return pd.DataFrame(
        {name: table.text(name) if name in categorical else table.column(name) for name in names}
    )
