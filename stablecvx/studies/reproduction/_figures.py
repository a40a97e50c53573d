"""A study's figures, put together from the public plotting functions."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from ...estimators import DWR
from ...reporting import Styles, label, panels, plot_correlations, plot_curves, plot_methods
from ._methods import AS_PUBLISHED, SELECTORS
from ._papers import MULTIPLIERS, RATE, TOY
from ._scenes import scenes_figures
from ._study import Case, Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Of the built-in methods, only these get a curve, so that the curves can be told apart.
_CURVES = (
    *("OLS", "Logistic", "Logistic, authors", "Logistic, tuned", "Huber", "DLR", "True beta"),
    *("DWR", "DWR, authors", "CRLR", "GBR, authors", "CRLR, tuned", "DGBR", "DGBR, authors"),
    *("SRDO", "SRDO, authors", "Decorrelator", AS_PUBLISHED, *SELECTORS),
)
#: The colour of the bars of a built-in method that has no curve.
_MUTED = "#c4c4c4"
_TITLES = {
    "beta_s_error": "Coefficients of the stable features",
    "beta_v_error": "Coefficients of the unstable features",
    "beta_error": "Coefficients",
    "average": "Average over the test environments",
    "stability": "Stability over the test environments",
}


def figures(outcomes: Sequence[Outcome], styles: Styles) -> Iterator[tuple[str, str, Figure]]:
    """For the cases of one problem: each figure's suffix to the file name, caption and figure."""
    case, summary = outcomes[0].case, outcomes[0].summary
    if case.labels["study"] == "scenes":
        yield from scenes_figures(outcomes[0], styles)
    elif case.labels["problem"] == TOY:
        rows = pd.concat([outcome.summary for outcome in outcomes]).query("metric == 'beta_error'")
        figure, axes = panels(1, 1, 6.4)
        ax = plot_curves(rows, next(axes), x="bias", styles=styles)
        ax.set(xlabel="correlation ρ of the two features", title="Collinearity magnifies a bias")
        yield "", "The same small bias moves β further as two features grow collinear.", figure
    elif case.labels["problem"] == MULTIPLIERS:
        yield "", "PenalizedDWR's errors by its balance multiplier, μ2 / n.", _multipliers(summary)
    else:
        caption = "The first setting. Bands and whiskers are one standard error."
        yield "", caption, _errors(case, summary, styles)
        if case.source and case.source[0] == "DWR" and "DWR" in case.methods:
            caption = "Correlations among S, V, the missed term g and Y, under DWR's weights."
            yield " correlations", caption, _correlations(case)


def _errors(case: Case, summary: pd.DataFrame, styles: Styles) -> Figure:
    measured = set(summary["metric"])
    betas = [name for name in ("beta_s_error", "beta_v_error") if name in measured]
    bars = ["average", "stability", *(betas or sorted(measured & {"beta_error"}))]
    height = max(4.2, 1.4 + 0.24 * summary["method"].nunique())
    figure, axes = panels(1 + (len(bars) > 2), 2 if len(bars) == 3 else 3, 5.2, height)
    muted = _muted(case)
    shown = ~summary["method"].isin(muted) & (summary["metric"] == "rmse")
    gap = (-1, 1) if case.shift == RATE else None
    ax = plot_curves(summary[shown], next(axes), gap=gap, categorical=bool(gap), styles=styles)
    ax.set(xlabel=label(case.shift, 60), title="Error in each test environment")
    colours = {**styles, **{name: {"color": _MUTED} for name in muted}}
    for metric in bars:
        plot_methods(summary, [metric], next(axes), styles=colours).set_title(_TITLES[metric])
    return figure


def _muted(case: Case) -> set[str]:
    """A method that the user chose by name always has its curve."""
    return set() if case.narrowed else set(case.methods) - set(_CURVES)


def _multipliers(summary: pd.DataFrame) -> Figure:
    figure, axes = panels(1, 2, 4.6, 3.4)
    for metric, ax in zip(("average", "stability"), axes):
        rows = summary[summary["metric"] == metric]
        plot_curves(rows.assign(mu=rows["method"], method="PenalizedDWR"), ax, x="mu")
        ax.set(xscale="log", xlabel="balance multiplier", title=_TITLES[metric])
    return figure


def _correlations(case: Case) -> Figure:
    split = case.draw(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        weights = DWR().fit(split.X, split.y).weights_
    half = range(1, split.X.shape[1] // 2 + 1)
    table = pd.DataFrame(split.X, columns=[f"{group}{j}" for group in "SV" for j in half])
    figure, axes = panels(1, 1, 5.6, 4.6)
    plot_correlations(table.assign(g=split.X[:, :3].prod(axis=1), Y=split.y), weights, next(axes))
    return figure
