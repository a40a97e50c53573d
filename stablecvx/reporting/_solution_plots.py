"""Plots of a solution and of its neighbours. Each draws on ``ax``, and returns the axes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..estimators import MEANINGS, ess_fraction
from ..metrics import effective_sample_size
from ._style import BLUE, GREY, RED, axes, label, series

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from ..tuning import BoundPath


def plot_weights(weights: ArrayLike, ax: Axes | None = None) -> Axes:
    """The distribution of the weights, as multiples of a uniform weight.

    Parameters
    ----------
    weights
        A weight for each row.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    ax, w = axes(ax), np.asarray(weights, dtype=float)
    share, w = effective_sample_size(w) / len(w), w / w.mean()
    ax.hist(w, np.linspace(0, max(2, w.max()), 41).tolist(), color=BLUE)
    ax.axvline(1, color=GREY, linestyle="--", linewidth=1)
    title = f"ESS {share:.0%} of the rows; {np.mean(w < 1e-4):.0%} dropped"
    ax.set(xlabel="weight / uniform weight", ylabel="rows", title=title)
    return ax


def plot_convergence(model: Any, ax: Axes | None = None) -> Axes:
    """The KKT residual by round, and the objective's distance from its final value.

    Parameters
    ----------
    model
        A fitted `stablecvx.DWR` or two-class `stablecvx.CRLR`, or a search for one.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    ax, history = axes(ax), _single(model).history_
    objective = history["objective"]
    gap = (objective / objective.iloc[-1] - 1).iloc[:-1]
    ax.plot(history["kkt_residual"].clip(lower=1e-16), label="KKT residual", **series(0))
    ax.plot(gap[gap > 0], label="objective / final − 1", **series(1))
    ax.set(yscale="log", xlabel="round", ylabel="relative size", title="Convergence")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend()
    return ax


def plot_duals(model: Any, ax: Axes | None = None) -> Axes:
    """Each finite, non-zero bound's dual as an elasticity, which compares across bounds.

    Parameters
    ----------
    model
        A fitted `stablecvx.DWR` or two-class `stablecvx.CRLR`, or a search for one.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    ax, model = axes(ax), _single(model)
    roles, values = model.paper_program.roles, {}
    staged = model.get_params().get("scheme") == "two_stage"
    dispersion = model.certificate_[model.paper_program.bound_for("dispersion")].value
    for name in roles:
        if 0 < (bound := model.bounds_[name]) < np.inf and np.isfinite(model.duals_[name]):
            base = dispersion if staged and roles[name] not in ("l1", "l2") else model.objective_
            values[f"{name}\n{MEANINGS[roles[name]]}"] = model.duals_[name] * bound / (base or 1)
    bars = ax.barh(list(values), list(values.values()), height=0.6, color=BLUE)
    ax.bar_label(
        bars, [f"{value:.3g}" if value else "slack" for value in values.values()], padding=3
    )
    if not values:
        ax.set_yticks([])
        ax.text(0.5, 0.5, "no bound has a finite dual value", ha="center", transform=ax.transAxes)
    ax.set_xlim(0, 1.2 * max([*values.values(), 1e-3]))
    ax.invert_yaxis()
    ax.set(xlabel="dual × bound / objective", title="Duals")
    return ax


def plot_path(path: BoundPath, what: str = "coefficients", ax: Axes | None = None) -> Axes:
    """The ``"coefficients"`` or ``"duals"`` along a bound. The ten that move most are named.

    Parameters
    ----------
    path
        A result of `stablecvx.tuning.bound_path`.
    what
        ``"coefficients"`` or ``"duals"``.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    if what not in ("coefficients", "duals"):
        raise ValueError(f"what must be 'coefficients' or 'duals'; got {what!r}.")
    ax, table = axes(ax), getattr(path, what).replace(np.inf, np.nan).dropna(axis=1, how="all")
    table = table.loc[np.isfinite(table.index), table.abs().max() > 0]
    named = (table.max() - table.min()).nlargest(10).index
    for name in table.columns.difference(named):
        ax.plot(table[name], color="#cccccc", linewidth=0.8)
    for index, name in enumerate(column for column in table if column in named):
        ax.plot(table[name], label=label(name, 18), **series(index))
    if 0 < 10 * table.index.min() <= table.index.max():
        ax.set_xscale("log")
    ax.set(xlabel=path.fits.index.name, ylabel=what[:-1], title=f"Path of the {what}")
    if len(named):
        ax.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
    return ax


def plot_frontier(frontier: pd.DataFrame, model: Any = None, ax: Axes | None = None) -> Axes:
    """A table from `stablecvx.tuning.frontier`, with a fitted model's point on it.

    Parameters
    ----------
    frontier
        The table to draw.
    model
        A fitted model, to mark on it.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    ax = axes(ax)
    x, y = 100 * frontier["ess_fraction"], 100 * frontier["imbalance_fraction"]
    ax.plot(x, y, label="least imbalance found", **series(0))
    ax.fill_between(x, y, color="#e8e8e8", label="no weights found")
    if model is not None:
        model = _single(model)
        name = model.paper_program.bound_for("balance")
        size = 100 * ess_fraction(model)
        left = 100 * model.certificate_[name].value / (model.uniform_imbalance_ or 1)
        ax.plot(size, left, "*", color=RED, markersize=14, label="this fit", clip_on=False)
    ax.set(xlabel="effective sample size (% of the rows)", ylabel="imbalance left (%)")
    ax.set(title="Feasibility frontier", ylim=(0, None))
    ax.legend()
    return ax


def _single(model: Any) -> Any:
    model = getattr(model, "best_estimator_", model)
    if not hasattr(model, "certificate_") or model.weights_.ndim > 1:
        raise ValueError(
            "Expected a fitted model with one program; a classifier needs two classes."
        )
    return model
