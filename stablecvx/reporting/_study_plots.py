"""Plots of a study's ``summary``, or of any frame with its columns."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from ._method_styles import Styles, method_styles
from ._style import axes, label, runs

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
    "accuracy": "accuracy",
    "auc": "AUC",
    "top_box": "top boxes on the object",
    "rest_accuracy": "accuracy against the rest",
    "rest_auc": "AUC against the rest",
    "rest_f1": "F1 against the rest",
    "ess_fraction": "ESS / n",
    "features_kept": "features kept",
    "reweighted": "chose weights",
    "converged": "certified",
    "seconds": "seconds",
}

#: What a figure's axis calls a metric, where the tables use the papers' own names.
_PLAIN = METRICS | {
    "average": "mean RMSE",
    "stability": "standard deviation of the RMSE",
    "beta_s_error": "L1 error of the stable coefficients",
    "beta_v_error": "L1 error of the unstable coefficients",
    "beta_error": "L1 error of the coefficients",
}
#: A method's bars for several metrics share its colour, and differ by these.
_HATCHES = ("", "////", "....", "xxxx")


def plot_curves(
    summary: pd.DataFrame,
    ax: Axes | None = None,
    *,
    x: str = "environment",
    gap: tuple[float, float] | None = None,
    categorical: bool = False,
    styles: Styles | None = None,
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
    styles
        From `method_styles`. The default is that for these rows' methods.
    """
    rows = summary[summary[x] != ""]
    _check_single(rows, x)
    numbers = pd.to_numeric(rows[x], errors="coerce")
    ax, ordered = axes(ax), numbers.notna().all()
    levels = pd.Index(np.unique(numbers) if ordered else rows[x].unique())
    rows = rows.assign(at=numbers if ordered else rows[x])
    spaced = categorical or not ordered
    styles = styles or method_styles(summary["method"])
    for index, (method, part) in enumerate(rows.groupby("method", sort=False)):
        part, style = part.sort_values("at"), dict(styles[method])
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
    ax.set(xlabel=label(x), ylabel=_PLAIN.get(metrics[0], "RMSE") if len(metrics) == 1 else "mean")
    _legend_below(ax, ncols=3)
    return ax


def plot_methods(
    summary: pd.DataFrame,
    metrics: Sequence[str] = ("average", "stability"),
    ax: Axes | None = None,
    *,
    styles: Styles | None = None,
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
    styles
        From `method_styles`. The default is that for these rows' methods.
    """
    rows = summary[summary["metric"].isin(metrics)]
    _check_single(rows, "metric")
    ax, methods, height = axes(ax), pd.Index(rows["method"].unique()), 0.8 / len(metrics)
    styles, names = styles or method_styles(summary["method"]), []
    for index, (metric, hatch) in enumerate(zip(metrics, _HATCHES)):
        part = rows[rows["metric"] == metric]
        at = methods.get_indexer(part["method"]) + height * (index + 0.5) - 0.4
        look: Any = {"color": [styles[x]["color"] for x in part["method"]], "edgecolor": "white"}
        ax.barh(at, part["mean"], height, xerr=part["std_error"].fillna(0), hatch=hatch, **look)
        names.append(_PLAIN.get(metric, label(metric)))
    ax.set_yticks(range(len(methods)), [label(method) for method in methods], fontsize=9)
    for method, text in zip(methods, ax.get_yticklabels()):
        text.set_fontweight("bold" if "linewidth" in styles[method] else "normal")
    ax.invert_yaxis()
    if len(metrics) > 1:
        from matplotlib.patches import Patch

        keys = [Patch(facecolor="#999999", edgecolor="white", hatch=x) for x in _HATCHES]
        _legend_below(ax, handles=keys[: len(names)], labels=names, ncols=2)
    else:
        ax.set_xlabel(names[0])
    return ax


def _legend_below(ax: Axes, **options: Any) -> None:
    place: Any = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.18)}
    ax.legend(**place, **options, frameon=False, fontsize=8)


def _check_single(rows: pd.DataFrame, column: str) -> None:
    if rows.empty:
        raise ValueError(f"There is nothing to draw: no row has the {column} that was asked for.")
    if rows.duplicated(["method", column]).any():
        raise ValueError(f"A method has several rows for one {column}; select a single setting.")
