"""A study's figures, put together from the public plotting functions."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import pandas as pd

from ...estimators import DWR
from ...reporting import label, panels, plot_correlations, plot_curves, plot_methods
from ._papers import MULTIPLIERS, RATE, TOY
from ._study import Case, Outcome

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Of the built-in methods, only these get a curve, so that the curves can be told apart.
_CURVES = (
    *("OLS", "Logistic", "Logistic, authors", "Logistic, tuned", "Huber", "DLR", "True beta"),
    *("DWR", "DWR, authors", "CRLR", "CRLR, authors", "CRLR, tuned", "DGBR", "DGBR, authors"),
    *("SRDO", "SRDO, authors", "Decorrelator"),
)


def figures(outcomes: Sequence[Outcome]) -> Iterator[tuple[str, str, Figure]]:
    """For the cases of one problem: each figure's suffix to the file name, caption and figure."""
    case, summary = outcomes[0].case, outcomes[0].summary
    if case.labels["problem"] == TOY:
        rows = pd.concat([outcome.summary for outcome in outcomes]).query("metric == 'beta_error'")
        figure, axes = panels(1, 1, 6.4)
        plot_curves(rows, next(axes), x="bias").set(xlabel="correlation ρ", ylabel="β error")
        yield "", "The same small bias moves β further as two features grow collinear.", figure
    elif case.labels["problem"] == MULTIPLIERS:
        yield "", "PenalizedDWR's errors by its balance multiplier, μ2 / n.", _multipliers(summary)
    else:
        caption = "The first setting. Bands and whiskers are one standard error."
        yield "", caption, _errors(case, summary)
        if case.source and case.source[0] == "DWR":
            caption = "Correlations among S, V, the missed term g and Y, under DWR's weights."
            yield " correlations", caption, _correlations(case)


def _errors(case: Case, summary: pd.DataFrame) -> Figure:
    measured = set(summary["metric"])
    betas = [name for name in ("beta_s_error", "beta_v_error") if name in measured]
    betas = betas or sorted(measured & {"beta_error"})
    height = max(3.6, 1.2 + 0.25 * summary["method"].nunique())
    figure, axes = (
        panels(2, 2, 5.4, height) if len(betas) == 2 else panels(1, len(betas) + 2, 5, height + 0.6)
    )
    for metric in betas:
        plot_methods(summary, [metric], next(axes))
    shown = summary["method"].isin([*_CURVES, *case.added]) & (summary["metric"] == "rmse")
    gap = (-1, 1) if case.shift == RATE else None
    plot_curves(summary[shown], next(axes), gap=gap, categorical=bool(gap)).set_xlabel(
        label(case.shift, 60)
    )
    plot_methods(summary, ["average", "stability"], next(axes)).set_xlabel("RMSE")
    return figure


def _multipliers(summary: pd.DataFrame) -> Figure:
    figure, axes = panels(1, 2, 4.6, 3.4)
    for metric, ax in zip(("average", "stability"), axes):
        rows = summary[summary["metric"] == metric]
        plot_curves(rows.assign(mu=rows["method"], method="PenalizedDWR"), ax, x="mu")
        ax.set(xscale="log", xlabel="balance multiplier")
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
