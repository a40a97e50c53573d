"""Plots of a solution and of its neighbours. Each draws on ``ax``, and returns the axes."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .._common import Array, largest_dual, number
from .._engine import AlternationResult, constant_side
from ..estimators import MEANINGS, ess_fraction
from ..metrics import effective_sample_size
from ..tuning import BoundPath
from ._style import BLUE, GREY, RED, axes, label, series

if TYPE_CHECKING:
    from matplotlib.axes import Axes


#: A constraint's name, the length of its bar, and the text beside that.
Bar = tuple[str, float, str]
_MOST_BARS = 20
_OR_RESULT = ", or a result of alternate"


def plot_weights(weights: Any, ax: Axes | None = None) -> Axes:
    """The distribution of the weights, as multiples of a uniform weight.

    Parameters
    ----------
    weights
        A weight for each row; or a fitted model, or a result of `stablecvx.alternate`.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    w, ax = _weights_of(weights), axes(ax)
    share, w = effective_sample_size(w) / len(w), w / w.mean()
    ax.stairs(*np.histogram(w, np.linspace(0, max(2, w.max()), 41)), fill=True, color=BLUE)
    ax.axvline(1, color=GREY, linestyle="--", linewidth=1)
    title = f"ESS {share:.0%} of the rows; {np.mean(w < 1e-4):.0%} dropped"
    ax.set(xlabel="weight / uniform weight", ylabel="rows", title=title)
    return ax


def plot_convergence(model: Any, ax: Axes | None = None) -> Axes:
    """The KKT residual by round, and the objective's distance from its final value.

    Parameters
    ----------
    model
        A fitted `stablecvx.DWR` or two-class `stablecvx.CRLR`, a search for one, or a result of
        `stablecvx.alternate`.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    is_result = isinstance(model, AlternationResult)
    history = (
        model.history if is_result else single_model(model, "plot_convergence", _OR_RESULT).history_
    )
    ax, objective = axes(ax), history["objective"]
    # An objective may be negative, or maximised.
    gap = (objective - objective.iloc[-1]).abs() / (abs(objective.iloc[-1]) or 1.0)
    ax.plot(history["kkt_residual"].clip(lower=1e-16), label="KKT residual", **series(0))
    ax.plot(gap[gap > 0], label="|objective / final − 1|", **series(1))
    ax.set(yscale="log", xlabel="round", ylabel="relative size", title="Convergence")
    ax.locator_params(axis="x", integer=True, min_n_ticks=1)
    ax.legend()
    return ax


def plot_duals(model: Any, ax: Axes | None = None) -> Axes:
    """Each bound's dual as an elasticity, which compares across bounds.

    That is the percentage by which the objective improves if the bound is loosened by 1%. A bound
    of 0 has none. For a problem of your own, the dual itself is then written beside its name.

    Parameters
    ----------
    model
        A fitted `stablecvx.DWR` or two-class `stablecvx.CRLR`, a search for one, or a result of
        `stablecvx.alternate`.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    if isinstance(model, AlternationResult):
        rows = _duals_of_result(model)
    else:
        rows = _duals_of_model(single_model(model, "plot_duals", _OR_RESULT))
    if len(rows) > _MOST_BARS:
        rows = sorted(rows, key=lambda row: -abs(row[1]))[:_MOST_BARS]
    ax, lengths = axes(ax), [length for _, length, _ in rows]
    bars = ax.barh(range(len(rows)), lengths, height=0.6, color=BLUE)
    ax.set_yticks(range(len(rows)), [name for name, _, _ in rows])
    ax.bar_label(bars, [text for _, _, text in rows], padding=3)
    if not rows:
        ax.text(0.5, 0.5, "no bound has a finite dual value", ha="center", transform=ax.transAxes)
    low, high = min([*lengths, 0.0]), max([*lengths, 1e-3])
    ax.set_xlim(low and low - 0.25 * (high - low), high + 0.25 * (high - low))
    ax.yaxis.set_inverted(True)
    ax.set(xlabel="dual × bound / objective", title="Duals")
    return ax


def _bar(name: str, elasticity: float) -> Bar:
    return name, elasticity, f"{elasticity:.3g}" if elasticity else "slack"


def _duals_of_model(model: Any) -> list[Bar]:
    roles, bars = model.paper_program.roles, []
    staged = model.get_params().get("scheme") == "two_stage"
    dispersion = model.certificate_[model.paper_program.bound_for("dispersion")].value
    for name, role in roles.items():
        if 0 < (bound := model.bounds_[name]) < np.inf and np.isfinite(model.duals_[name]):
            base = dispersion if staged and role not in ("l1", "l2") else abs(model.objective_)
            bars.append(_bar(f"{name}\n{MEANINGS[role]}", model.duals_[name] * bound / (base or 1)))
    return bars


def _duals_of_result(result: AlternationResult) -> list[Bar]:
    bars = []
    for name, constraint in result.problem.named.items():
        dual, bound = result.duals[name], constant_side(constraint)
        largest = largest_dual(dual)
        if not largest:
            bars.append(_bar(label(name), 0.0))
        elif bound is None or not np.isfinite(largest) or not np.any(dual * _finite(bound)):
            bars.append((label(name), 0.0, f"dual {number(largest, 3)}"))
        else:
            gain = float(np.sum(dual * np.abs(_finite(bound))))
            bars.append(_bar(label(name), gain / (abs(result.objective) or 1)))
    return bars


def _finite(bound: Array) -> Array:
    """An infinite entry of a bound is slack, and so adds nothing."""
    return np.where(np.isfinite(bound), bound, 0.0)


def plot_path(path: BoundPath, what: str = "coefficients", ax: Axes | None = None) -> Axes:
    """A path's coefficients, its duals, or its optimal value with the duals as tangents.

    Of many lines, the ten that move most are named.

    Parameters
    ----------
    path
        A result of `stablecvx.tuning.bound_path` or `stablecvx.tuning.parameter_path`.
    what
        ``"coefficients"``, ``"duals"`` or ``"objective"``.
    ax
        The Matplotlib axes to draw on. The default is a new figure's.
    """
    if not isinstance(path, BoundPath):
        raise ValueError(
            "plot_path takes a BoundPath, from bound_path or parameter_path; got a "
            f"{type(path).__name__}."
        )
    if what not in ("coefficients", "duals", "objective"):
        raise ValueError(f"what must be 'coefficients', 'duals' or 'objective'; got {what!r}.")
    ax, is_finite = axes(ax), np.isfinite(path.fits.index)
    if what == "objective":
        _with_tangents(ax, path.fits[is_finite].dropna(subset="objective"))
    else:
        _lines(ax, getattr(path, what)[is_finite])
    ax.set(xlabel=label(path.fits.index.name), ylabel=what.removesuffix("s"))
    ax.set_title(f"Path of the {what}")
    return ax


def _lines(ax: Axes, table: pd.DataFrame) -> None:
    table = table.replace(np.inf, np.nan).dropna(axis=1, how="all")
    table = table.loc[:, table.abs().max() > 0]
    named = (table.max() - table.min()).nlargest(10).index
    for name in table.columns.difference(named):
        ax.plot(table[name], color="#cccccc", linewidth=0.8)
    for index, name in enumerate(column for column in table if column in named):
        ax.plot(table[name], label=label(name, 18), **series(index))
    if 0 < 10 * table.index.min() <= table.index.max():
        ax.set_xscale("log")
    if len(named):
        ax.legend(fontsize=8, loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)


def _with_tangents(ax: Axes, fits: pd.DataFrame) -> None:
    """The axis stays linear, on which a tangent is straight."""
    x, objective = fits.index.to_numpy(float), fits["objective"].to_numpy(float)
    ax.plot(x, objective, label="optimal value", **series(0))
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())  # a steep tangent must not set the limits
    reach = 0.08 * (np.ptp(x) if len(x) > 1 else 1.0) * np.array([-1, 1])
    sloped = [each for each in zip(x, objective, fits["slope"]) if np.isfinite(each[2])]
    for index, (at, value, slope) in enumerate(sloped):
        name = "" if index else "tangent, from the duals"
        ax.plot(at + reach, value + slope * reach, color=RED, linewidth=1, label=name)
    ax.legend()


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
    if "imbalance_fraction" not in getattr(frontier, "columns", ()):
        raise ValueError(
            f"plot_frontier takes a table from tuning.frontier; got a {type(frontier).__name__}."
        )
    ax = axes(ax)
    x, y = 100 * frontier["ess_fraction"], 100 * frontier["imbalance_fraction"]
    ax.plot(x, y, label="least imbalance found", **series(0))
    ax.fill_between(x, y, color="#e8e8e8", label="no weights found")
    if model is not None:
        model = single_model(model, "plot_frontier")
        name = model.paper_program.bound_for("balance")
        size = 100 * ess_fraction(model)
        left = 100 * model.certificate_[name].value / (model.uniform_imbalance_ or 1)
        ax.plot(size, left, "*", color=RED, markersize=14, label="this fit", clip_on=False)
    ax.set(xlabel="effective sample size (% of the rows)", ylabel="imbalance left (%)")
    ax.set(title="Feasibility frontier", ylim=(0, None))
    ax.legend()
    return ax


def single_model(model: Any, tool: str, more: str = "") -> Any:
    """The fitted model with one program that a tool was given, or an error that names the kinds."""
    core = getattr(model, "best_estimator_", model)
    if not (hasattr(core, "paper_program") and hasattr(core, "history_")):
        found = (
            f"{'an unfitted' if hasattr(model, 'paper_program') else 'a'} {type(model).__name__}"
        )
        raise ValueError(
            f"{tool} takes a fitted DWR or CRLR, or a search for one{more}; got {found}."
        )
    if core.weights_.ndim > 1:
        raise ValueError(f"{tool} takes a model with one program; a classifier needs two classes.")
    return core


def _weights_of(given: Any) -> Array:
    is_result = isinstance(given, AlternationResult)
    weights = np.asarray(given.weights if is_result else getattr(given, "weights_", given))
    if weights.ndim != 1 or weights.dtype.kind not in "biuf":
        raise ValueError(
            "plot_weights takes a vector of weights, a fitted model with one such vector, or a "
            f"result of alternate; got a {type(given).__name__}."
        )
    return weights.astype(float)
