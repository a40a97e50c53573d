"""A study's tables, as frames of text."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ...reporting import METRICS, leading_numbers
from ._differences import ERRORS
from ._published import PROPOSED
from ._study import SETTING

#: The sign that makes a metric one for which lower is better. The others have no best entry.
_SIGNS = dict.fromkeys((*ERRORS, "error_rate"), 1) | dict.fromkeys(
    ("auc", "rest_accuracy", "rest_auc", "rest_f1", "top_box"), -1
)


def _number(value: float) -> str:
    return "" if np.isnan(value) else f"{value:.0f}" if abs(value) >= 100 else f"{value:.3f}"


def _estimate(mean: float, std_error: float) -> str:
    if not std_error >= (0.5 if abs(mean) >= 100 else 5e-4):
        return _number(mean)
    return f"{_number(mean)} ± {std_error:.{0 if abs(mean) >= 100 else 3}f}"


def methods_table(summary: pd.DataFrame) -> pd.DataFrame:
    """A row for each method of one case, and a column for each metric."""
    overall = summary[(summary["environment"] == "") & summary["mean"].notna()]
    text = [_estimate(*pair) for pair in zip(overall["mean"], overall["std_error"])]
    return _by_method(overall.assign(text=text))


def _by_method(rows: pd.DataFrame) -> pd.DataFrame:
    wide = rows.pivot(index="method", columns="metric", values="text")
    wide = wide.loc[rows["method"].unique(), [name for name in METRICS if name in wide]]
    return wide.fillna("").rename(columns=METRICS).rename_axis(columns=None).reset_index()


def best_methods(table: pd.DataFrame) -> pd.DataFrame:
    """Marks the best entry in each column of a `methods_table`. The true β is not a method."""
    signs = pd.Series({METRICS[name]: sign for name, sign in _SIGNS.items()})
    values = leading_numbers(table[table["method"] != "True beta"].filter(signs.index))
    values *= signs[values.columns]
    return (values == values.min()).reindex_like(table).eq(True)


def best_figures(table: pd.DataFrame) -> pd.DataFrame | None:
    """Marks the lowest entry in each row of a table of one paper's own method."""
    if "published" not in table:
        return None
    values = leading_numbers(table.loc[:, "published":])
    return values.eq(values.min(axis=1), axis=0).reindex_like(table).eq(True)


def differences_table(differences: pd.DataFrame) -> pd.DataFrame:
    """A row for each method of one case, with each mean difference and its interval."""
    text = [
        f"{_number(mean)} [{_number(low)}, {_number(high)}]".removesuffix(" [, ]")
        for mean, low, high in differences[["difference", "low", "high"]].to_numpy()
    ]
    return _by_method(differences.assign(text=text))


def published_tables(beside: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """By title: a table for each of the papers' own methods, and one for their baselines."""
    tables = {}
    for name, rows in beside.groupby(_family(beside), sort=False):
        own = rows["published_method"].isin(PROPOSED)
        for method, part in rows[own].groupby("published_method", sort=False):
            tables[f"{method} beside the published figures ({name})"] = _proposed(part)
        if not own.all():
            tables[f"The baselines, as published / here ({name})"] = _baselines(rows[~own])
    return tables


def _family(beside: pd.DataFrame) -> pd.Series:
    """The KDD paper's three structures share a table."""
    return beside["problem"].str.replace(r"^logistic, .*", "logistic", regex=True)


def _figures(rows: pd.DataFrame) -> list[tuple[dict[str, str], pd.DataFrame]]:
    """Each published figure's leading cells, and its rows."""
    found = []
    for key, part in rows.groupby(
        [*SETTING[1:], "environment", "metric"], sort=False, dropna=False
    ):
        problem, n, p, bias, environment, metric = key
        cells = {"structure": problem.rpartition(" ")[2]} if rows["problem"].nunique() > 1 else {}
        cells |= {"tested on": environment} if environment else {}
        cells |= {} if environment else {"n": f"{n:.0f}", "p": f"{p:.0f}", "bias": f"{bias:g}"}
        found.append((cells | {"figure": METRICS.get(metric, "RMSE")}, part))
    return found


def _here(row: Mapping[Any, Any]) -> str:
    """The figure under the paper's protocol. A best fit has no standard error."""
    if row["statistic"].startswith("best fit"):
        return _number(row["here"])
    return _estimate(row["here"], row["std_error"])


def _proposed(rows: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for cells, part in _figures(rows):
        line = {**cells, "published": _number(part["published"].iloc[0])}
        for row in part.to_dict("records"):
            line[row["method"]] = f"{_here(row)}, {row['verdict']}".removeprefix(", ")
        lines += _with_means(line, cells, part, "method")
    return pd.DataFrame(lines).fillna("")


def _baselines(rows: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for cells, part in _figures(rows):
        line = dict(cells)
        for row in part.to_dict("records"):
            line[row["published_method"]] = f"{_number(row['published'])} / {_here(row)}"
        lines += _with_means(line, cells, part, "published_method")
    return pd.DataFrame(lines).fillna("")


def _with_means(
    line: dict[str, str], cells: dict[str, str], rows: pd.DataFrame, names: str
) -> list[dict[str, str]]:
    """A figure's line. If it is of the best fit, a line with the plain means follows it."""
    if not rows["statistic"].iloc[0].startswith("best fit"):
        return [line]
    means = dict(zip(rows[names], map(_estimate, rows["mean"], rows["std_error"])))
    best, plain = (f"{cells['figure']}, {how}" for how in ("best fit", "mean of seeds"))
    return [{**line, "figure": best}, {**cells, "figure": plain, **means}]


def tally(beside: pd.DataFrame) -> pd.DataFrame:
    """How often each method is below the published figure, and the count of each verdict."""
    own = beside[beside["published_method"].isin(PROPOSED)]
    marks = {verdict: own["verdict"] == verdict for verdict in ("better", "level", "worse")}
    marks["no verdict"] = own["margin"].isna()
    counts = pd.DataFrame({"figures": 1, "lower": own["here"] < own["published"], **marks})
    keys = [_family(own), own["published_method"].rename("published"), own["method"]]
    return counts.groupby(keys, sort=False).sum().reset_index()
