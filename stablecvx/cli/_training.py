"""From a table and the user's flags to the rows that a model is fitted to."""

from __future__ import annotations

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..common import Array
from ..io import Encoder, Table, class_labels, distinct_labels, label_positions
from ._shared import Arguments, Parser, environments, find_columns, listed, usable_rows

_MOST_CLASSES = 20


def add_column_flags(parser: Parser, required: bool = True) -> None:
    add = parser.add_argument
    add("--target", required=required, metavar="COLUMN")
    add(
        "--features",
        nargs="+",
        default=[],
        metavar="COLUMN",
        help="default: all the others, except identifiers and dates",
    )
    add("--exclude", nargs="+", default=[], metavar="COLUMN", help="leave these out")
    add("--categorical", nargs="+", default=[], metavar="COLUMN", help="one-hot encode these too")
    add("--threshold", type=float, help="classify whether a numeric target exceeds this")
    add(
        "--standardize",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="apply the bounds to z-scores (default)",
    )


@dataclass(frozen=True)
class Training:
    """X, y and ``environment`` cover the usable rows. A classifier's y indexes ``classes``."""

    table: Table
    target: str
    encoder: Encoder
    usable: Array  # which rows of the table are in X
    train: Array  # which rows of X to fit
    X: pd.DataFrame
    y: Array
    environment: Array | None
    classes: list[str]


def prepare(table: Table, arguments: Arguments, notes: list[str]) -> Training:
    target = table.find(arguments.target)
    y, classify = _target(table, target, arguments)
    environment = environments(table, arguments)
    features = _features(table, target, arguments, notes)
    required = [y] if environment is None else [y, environment]
    usable = usable_rows(features, required, arguments.missing, notes)
    features, y = features[usable], y[usable]
    train = np.ones(len(y), dtype=bool)
    if arguments.train_env:
        if environment is None:
            raise ValueError("--train-env needs --env.")
        known = distinct_labels(environment[usable])
        wanted = listed(arguments.train_env, known)
        chosen = label_positions(pd.Series(wanted), known)
        if (chosen < 0).any():
            raise ValueError(
                f"No usable row is in the environment {wanted[chosen.argmin()]!r}; there are "
                f"{', '.join(known[:30])}."
            )
        train = np.isin(label_positions(environment[usable], known), chosen)
    if train.sum() < 2:
        raise ValueError(f"Fitting needs at least 2 rows, and there is {train.sum()}.")
    encoder = Encoder.fit(features[train])
    X, unseen = encoder.transform(features)
    notes += unseen
    classes, values = [], y.to_numpy()
    if classify:
        classes = distinct_labels(y[train])
        if len(classes) < 2:
            raise ValueError(
                f"The target has only one class, {classes[0]!r}, in the training rows."
            )
        if len(classes) > _MOST_CLASSES:
            raise ValueError(
                f"The target has {len(classes)} classes, and the limit is {_MOST_CLASSES}."
            )
        if table.is_numeric(target):
            classes.sort(key=float)
        if ((values := label_positions(y, classes)) < 0).any():
            raise ValueError(f"The class {y[values < 0].iloc[0]!r} is not in the training rows.")
    groups = None if environment is None else environment[usable].to_numpy()
    return Training(table, target, encoder, usable, train, X, values, groups, classes)


def _target(table: Table, name: str, arguments: Arguments) -> tuple[pd.Series, bool]:
    if table.text(name).isna().all():
        raise ValueError(f"The target {name!r} has no values.")
    if arguments.method == "dwr":
        if arguments.threshold is not None or not table.is_numeric(name):
            raise ValueError(
                "--method dwr is a regression: it needs a numeric target and no --threshold."
            )
    elif (
        arguments.method == "crlr" or arguments.threshold is not None or not table.is_numeric(name)
    ):
        return class_labels(table, name, arguments.threshold), True
    values = table.numbers(name)
    if arguments.method != "dwr" and values.nunique() <= 2:
        return class_labels(table, name, None), True
    return values, False


def _features(table: Table, target: str, arguments: Arguments, notes: list[str]) -> pd.DataFrame:
    asked, categorical = (
        find_columns(table, names) for names in (arguments.features, arguments.categorical)
    )
    if target in asked:
        raise ValueError(f"The target {target!r} cannot also be a feature.")
    excluded = {target, *find_columns(table, arguments.exclude)}
    if not asked:
        excluded |= {
            *find_columns(table, arguments.env),
            *(["file"] if len(arguments.files) > 1 else []),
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
            notes.append(f"Left out: {left}. Name a column in --features to use it.")
    if not names:
        raise ValueError("No column is left to be a feature; name some with --features.")
    return pd.DataFrame(
        {name: table.text(name) if name in categorical else table.column(name) for name in names}
    )
