"""Plots of what weights do to data and to errors. Each draws on ``ax``, and returns the axes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._common import number
from ..diagnostics import correlations, worst_pairs
from ._style import BLUE, GREY, RED, axes, label, runs, series

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..evaluation import Evaluation


def plot_correlations(X: ArrayLike, weights: ArrayLike, ax: Axes | None = None) -> Axes:
    """Correlations before weighting, below the diagonal, and after, above it.

    Parameters
    ----------
    X
        The features, of shape (n, p).
    weights
        A weight for each row.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    ax, before = axes(ax), correlations(X)
    both = np.tril(before.to_numpy()) + np.triu(correlations(X, weights).to_numpy())
    np.fill_diagonal(both, np.nan)
    p, limit = len(both), max(np.nanmax(np.abs(both), initial=0), 0.1)
    image = ax.imshow(both, cmap="RdBu_r", vmin=-limit, vmax=limit)
    ax.plot([-0.5, p - 0.5], [-0.5, p - 0.5], color=GREY, linewidth=1)
    if p <= 25:
        names = [label(name, 16) for name in before.index]
        ax.set_xticks(range(p), names, rotation=90, fontsize=8)
        ax.set_yticks(range(p), names, fontsize=8)
    else:
        ax.set(xlabel="feature number", ylabel="feature number")
    ax.figure.colorbar(image, ax=ax, label="correlation")
    ax.set_title("Before (lower left) and after (upper right)", fontsize=11)
    return ax


def plot_worst_pairs(
    X: ArrayLike,
    weights: ArrayLike,
    count: int = 10,
    balance_mask: ArrayLike | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The pairs that stay most correlated, and where they started.

    Parameters
    ----------
    X
        The features, of shape (n, p).
    weights
        A weight for each row.
    count
        The most pairs to include.
    balance_mask
        A boolean p × p matrix of the pairs that count. The default is all of them.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    ax, pairs = axes(ax), worst_pairs(X, weights, count, balance_mask)[::-1]
    names = [f"{label(a, 18)} × {label(b, 18)}" for a, b in zip(pairs["first"], pairs["second"])]
    _before_and_after(ax, pairs, names)
    ax.set(xlabel="correlation", title="Worst-balanced pairs")
    return ax


def plot_balance(model: Any, ax: Axes | None = None) -> Axes:
    """A fitted `stablecvx.ConfounderBalancer`'s standardised differences, before and after.

    The band marks those within 0.1, which by custom count as balanced. At most the 30 confounders
    that differ most are shown.

    Parameters
    ----------
    model
        A fitted `stablecvx.ConfounderBalancer`.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    if not hasattr(model, "balance_"):
        raise ValueError("Expected a fitted ConfounderBalancer.")
    ax, table = axes(ax), model.balance_[["before", "after"]].astype(float)
    table = table.iloc[np.argsort(table.abs().max(axis=1).to_numpy())[-30:]]
    ax.axvspan(-0.1, 0.1, color="#eeeeee", zorder=0)
    _before_and_after(ax, table, [label(name, 24) for name in table.index])
    ax.set_xlabel("treated minus control, in standard deviations")
    ax.set_title(f"Balance of the confounders ({model.estimand})")
    return ax


def plot_selection(selector: Any, ax: Axes | None = None) -> Axes:
    """Each feature's tie to y, before and after balancing, and which features were dropped.

    Whiskers are two standard errors. At most 40 features are shown: the dropped ones first, and
    then those with the strongest ties.

    Parameters
    ----------
    selector
        A fitted `stablecvx.StableSelector`.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    if not hasattr(selector, "ties_"):
        raise ValueError("Expected a fitted StableSelector.")
    ax, table = axes(ax), selector.ties_
    table = table.iloc[np.lexsort((table["before"].abs(), ~table["kept"]))[-40:]]
    dropped = ~table["kept"].to_numpy()
    names = [
        label(name, 24) + " (dropped)" * gone for name, gone in zip(table.index, dropped.tolist())
    ]
    if dropped.any():
        ax.axhspan(dropped.argmax() - 0.5, len(table) - 0.5, color="#eeeeee", zorder=0)
    _before_and_after(ax, table, names)
    ax.errorbar(
        table["after"], range(len(table)), xerr=2 * table["std_error"], fmt="none", color=BLUE
    )
    regression = selector.task_ == "regression"
    ax.set_xlabel("standardised coefficient" if regression else "correlation with the label")
    ax.set_title("Ties to the target, before and after balancing", fontsize=11)
    return ax


def _before_and_after(ax: Axes, table: pd.DataFrame, names: list[str]) -> None:
    rows = np.arange(len(table))
    ax.hlines(rows, table["before"], table["after"], color="#bbbbbb", zorder=1)
    ax.plot(table["before"], rows, "o", color=RED, fillstyle="none", label="before")
    ax.plot(table["after"], rows, "s", color=BLUE, label="after")
    ax.set_yticks(rows, names, fontsize=8)
    ax.axvline(0, color=GREY, linewidth=0.8)
    ax.legend()


def plot_environments(
    evaluations: Mapping[str, Evaluation],
    ax: Axes | None = None,
    *,
    gap: tuple[float, float] | None = None,
) -> Axes:
    """RMSE by environment, for each named result of `stablecvx.evaluate`.

    No line is drawn across ``gap``. For DWR's bias rates, which skip |r| <= 1, give ``(-1, 1)``.

    Parameters
    ----------
    evaluations
        Results of `stablecvx.evaluate`, by name.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    gap
        An interval across which no line is drawn.
    """
    ax = axes(ax)
    table = pd.DataFrame({name: e.by_environment["rmse"] for name, e in evaluations.items()})
    ordered = pd.api.types.is_numeric_dtype(table.index)
    positions = table.index if ordered else np.arange(len(table))
    for index, name in enumerate(table):
        style = series(index) if ordered else {**series(index), "linestyle": "", "markersize": 7}
        for count, run in enumerate(runs(np.asarray(positions), gap if ordered else None)):
            ax.plot(positions[run], table[name][run], label="" if count else label(name), **style)
    if not ordered and len(table) <= 40:
        ax.set_xticks(positions, [label(name, 24) for name in table.index], rotation=35, ha="right")
        ax.grid(axis="x", color="#eeeeee")
    ax.yaxis.set_major_formatter(lambda value, _: number(value))
    ax.set(xlabel="environment", ylabel="RMSE", title="Error by environment")
    ax.legend()
    return ax


def plot_profile(seconds: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A Dolan–Moré performance profile, from times by problem (rows) and solver (columns).

    NaN marks a problem that a solver did not solve, however quickly it answered.

    Parameters
    ----------
    seconds
        The times, with a row for each problem and a column for each solver.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    ax, ratios = axes(ax), seconds.div(seconds.min(axis=1), axis=0)
    end = 2 * max(np.nanmax(ratios.to_numpy(float), initial=1), 1)
    for index, name in enumerate(ratios):
        solved = np.sort(ratios[name].dropna())
        shares = np.arange(len(solved) + 1) / len(ratios)
        style = {**series(index), "markevery": slice(1, -1)}
        ax.step([1, *solved, end], [*shares, shares[-1]], where="post", label=label(name), **style)
    ax.set(xscale="log", xlabel="time / fastest verified time", ylim=(-0.03, 1.03))
    ax.set_ylabel("share of problems verified")
    ax.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax
