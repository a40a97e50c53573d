"""Plots of a study's ``summary``, or of any frame with its columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ._style import BLUE, COLOURS, ORANGE, axes, label, runs, series

if TYPE_CHECKING:
    from matplotlib.axes import Axes

METRICS = {
    "average": "Average_Error",
    "stability": "Stability_Error",
    "worst": "worst RMSE",
    "beta_s_error": "β_S error",
    "beta_v_error": "β_V error",
    "beta_error": "β error",
    "error_rate": "error rate",
    "auc": "AUC",
    "rest_accuracy": "accuracy against the rest",
    "rest_auc": "AUC against the rest",
    "rest_f1": "F1 against the rest",
    "ess_fraction": "ESS / n",
    "reweighted": "chose weights",
    "converged": "certified",
    "seconds": "seconds",
}


def plot_curves(
    summary: pd.DataFrame,
    ax: Axes | None = None,
    *,
    x: str = "environment",
    gap: tuple[float, float] | None = None,
    categorical: bool = False,
) -> Axes:
    """Each method's ``mean`` against the column ``x``, in a band of one standard error.

    By default that is the RMSE in each test environment, from the rows of one setting. No line is
    drawn across ``gap``: give ``(-1, 1)`` for DWR's bias rates. ``categorical`` spaces the values
    evenly. Values that are not numbers get points and whiskers, and no lines.

    Parameters
    ----------
    summary
        Rows of a `stablecvx.studies.StudyResult`'s summary.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    x
        The column for the horizontal axis.
    gap
        An interval across which no line is drawn.
    categorical
        Whether to space the values evenly.
    """
    rows = summary[summary[x] != ""]
    _check_single(rows, x)
    numbers = pd.to_numeric(rows[x], errors="coerce")
    ax, ordered = axes(ax), numbers.notna().all()
    levels = pd.Index(np.unique(numbers) if ordered else rows[x].unique())
    rows = rows.assign(at=numbers if ordered else rows[x])
    spaced = categorical or not ordered
    for index, (method, part) in enumerate(rows.groupby("method", sort=False)):
        part, style = part.sort_values("at"), series(index)
        at = levels.get_indexer(part["at"]) if spaced else part["at"].to_numpy()
        mean, error = part["mean"].to_numpy(), part["std_error"].fillna(0).to_numpy()
        if not ordered:
            aside = 0.5 * ((index + 0.5) / rows["method"].nunique() - 0.5)
            style["linestyle"] = ""
            ax.errorbar(at + aside, mean, error, label=label(method), **style)
            continue
        for count, run in enumerate(runs(part["at"].to_numpy(), gap)):
            ax.plot(at[run], mean[run], label="" if count else label(method), **style)
            edges = (mean - error)[run], (mean + error)[run]
            ax.fill_between(at[run], *edges, color=style["color"], alpha=0.2, linewidth=0)
    if spaced:
        names = [
            f"{level:g}".replace("-", "−") if ordered else label(level, 20) for level in levels
        ]
        angle, side = (0, "center") if ordered or len(names) < 4 else (35, "right")
        ax.set_xticks(range(len(names)), names, fontsize=9, rotation=angle, ha=side)
    metrics = rows["metric"].unique() if "metric" in rows else []
    ax.set(xlabel=label(x), ylabel=METRICS.get(metrics[0], "RMSE") if len(metrics) == 1 else "mean")
    _legend_above(ax, 3)
    return ax


def plot_methods(
    summary: pd.DataFrame, metrics: Sequence[str] = ("average", "stability"), ax: Axes | None = None
) -> Axes:
    """Bars of each method's mean, with one standard error, from the rows of one setting.

    Parameters
    ----------
    summary
        Rows of a `stablecvx.studies.StudyResult`'s summary.
    metrics
        The metrics to draw.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    rows = summary[summary["metric"].isin(metrics)]
    _check_single(rows, "metric")
    ax, methods, height = axes(ax), pd.Index(rows["method"].unique()), 0.8 / len(metrics)
    for index, (metric, colour) in enumerate(zip(metrics, (BLUE, ORANGE, *COLOURS[2:4]))):
        part = rows[rows["metric"] == metric]
        at = methods.get_indexer(part["method"]) + height * (index + 0.5) - 0.4
        name, error = METRICS.get(metric, label(metric)), part["std_error"].fillna(0)
        ax.barh(at, part["mean"], height, xerr=error, color=colour, label=name)
    ax.set_yticks(range(len(methods)), [label(method) for method in methods], fontsize=9)
    ax.invert_yaxis()
    if len(metrics) > 1:
        _legend_above(ax, 2)
    else:
        ax.set_xlabel(name)
    return ax


def _legend_above(ax: Axes, columns: int) -> None:
    ax.legend(ncols=columns, loc="lower center", bbox_to_anchor=(0.5, 1), frameon=False, fontsize=8)


def _check_single(rows: pd.DataFrame, column: str) -> None:
    if rows.empty:
        raise ValueError(f"There is nothing to draw: no row has the {column} that was asked for.")
    if rows.duplicated(["method", column]).any():
        raise ValueError(f"A method has several rows for one {column}; select a single setting.")
