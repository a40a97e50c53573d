"""A study's tables, as frames of text."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ...reporting import METRICS
from ._published import PROPOSED
from ._study import SETTING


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
    wide = overall.assign(text=text).pivot(index="method", columns="metric", values="text")
    wide = wide.loc[overall["method"].unique(), [name for name in METRICS if name in wide]]
    return wide.fillna("").rename(columns=METRICS).rename_axis(columns=None).reset_index()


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


def _proposed(rows: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for cells, part in _figures(rows):
        line = {**cells, "published": _number(part["published"].iloc[0])}
        for row in part.to_dict("records"):
            line[row["method"]] = f"{_estimate(row['mean'], row['std_error'])}, {row['verdict']}"
        lines += [line, *_best_fit(cells, part, "method")]
    return pd.DataFrame(lines).fillna("")


def _baselines(rows: pd.DataFrame) -> pd.DataFrame:
    lines = []
    for cells, part in _figures(rows):
        line = dict(cells)
        for row in part.to_dict("records"):
            here = _estimate(row["mean"], row["std_error"])
            line[row["published_method"]] = f"{_number(row['published'])} / {here}"
        lines += [line, *_best_fit(cells, part, "published_method")]
    return pd.DataFrame(lines).fillna("")


def _best_fit(cells: dict[str, str], rows: pd.DataFrame, names: str) -> list[dict[str, str]]:
    """The line below a figure's own, if the paper gives that figure for its best fit."""
    best = dict(zip(rows[names], map(_number, rows["best_fit"])))
    return [{**cells, "figure": "best fit here", **best}] if any(best.values()) else []


def tally(beside: pd.DataFrame) -> pd.DataFrame:
    """How often each method's mean is below the published figure, and the verdicts."""
    own = beside[beside["published_method"].isin(PROPOSED)]
    marks = {verdict: own["verdict"] == verdict for verdict in ("better", "level", "worse")}
    counts = pd.DataFrame({"figures": 1, "mean is lower": own["mean"] < own["published"], **marks})
    keys = [_family(own), own["published_method"].rename("published"), own["method"].rename("here")]
    return counts.groupby(keys, sort=False).sum().reset_index()
