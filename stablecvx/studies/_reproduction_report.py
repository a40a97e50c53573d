"""Tables and the papers' three kinds of figure, from a study's results."""

from __future__ import annotations

import re
from typing import Any

import numpy as np
import pandas as pd

from ..reporting import BLUE, ORANGE, Page, panels, png, series
from ._experiments import SETTING

_SHOWN = {
    "average": "Average_Error",
    "stability": "Stability_Error",
    "worst": "worst RMSE",
    "beta_s_error": "β_S error",
    "beta_v_error": "β_V error",
    "beta_error": "β error",
    "error_rate": "error rate",
    "auc": "AUC",
    "ess_fraction": "ESS / n",
    "reweighted": "chose weights",
    "converged": "certified",
    "seconds": "seconds",
}
_LINES = (
    *("OLS", "Logistic", "DWR", "CRLR", "SRDO", "Huber", "IILasso", "Decorrelator", "True beta"),
    *("DWR, two-stage", "CRLR, two-stage", "Logistic, tuned"),
)
_SHIFTS = {"dwr": "test bias rate r", "crlr": "test agreement r", "srdo": "test correlation ρ"}


def render(results: pd.DataFrame, summary: pd.DataFrame) -> tuple[str, dict[str, bytes]]:
    """The page, and its figures by file name. Each problem's first setting is drawn."""
    page, pictures = Page("stablecvx: the papers' studies"), {}
    page.text("Each entry is a mean over seeds ± its standard error. β errors are L1 norms.")
    failed = results[results["status"] != "ok"]
    if len(failed):
        page.warnings([f"{len(failed)} fit(s) failed, and are left out of the means."])
        page.table(failed[[*SETTING, "seed", "method", "message"]].head(50), index=False)
    for (study, problem), rows in summary.groupby(["study", "problem"], sort=False):
        page.heading(f"{study.upper() if study != 'real' else 'Real data'}: {problem}")
        settings = rows.groupby(["n", "p", "bias"], sort=False, dropna=False)
        for index, ((n, p, bias), part) in enumerate(settings):
            training = "" if np.isnan(bias) else f", training bias {bias:g}"
            page.heading(f"n = {n:.0f}, p = {p:.0f}{training}, {part['repeats'].max()} seed(s)", 3)
            if index == 0:
                name = re.sub(r"\W+", "-", f"{study} {problem}".lower()) + ".png"
                pictures[name] = _figure(study, part)
                page.picture(pictures[name], f"The errors of each method on {problem}")
            page.table(_table(part))
    return str(page), pictures


def _wide(part: pd.DataFrame, value: str) -> pd.DataFrame:
    overall = part[part["environment"] == ""]
    return overall.pivot(index="method", columns="metric", values=value).loc[
        part["method"].unique()
    ]


def _table(part: pd.DataFrame) -> pd.DataFrame:
    mean, error = _wide(part, "mean"), _wide(part, "std_error")
    table = {}
    for metric, title in _SHOWN.items():
        if metric in mean and mean[metric].notna().any():
            spread = error[metric].map(lambda e: f" ± {e:.3f}" if e >= 5e-4 else "")
            table[title] = (mean[metric].map("{:.3f}".format) + spread).mask(
                mean[metric].isna(), ""
            )
    return pd.DataFrame(table).rename_axis(None)


def _figure(study: str, part: pd.DataFrame) -> bytes:
    mean, error = _wide(part, "mean"), _wide(part, "std_error").fillna(0)
    groups = [["average", "stability"]]
    if "beta_error" in mean:
        groups.insert(
            0, ["beta_s_error", "beta_v_error"] if "beta_s_error" in mean else ["beta_error"]
        )
    figure, axes = panels(1, len(groups) + 1, 4.6, 4.2)
    for metrics in groups:
        if metrics[0] == "average":
            _across_environments(next(axes), study, part)
        ax, rows = next(axes), np.arange(len(mean))
        for index, (metric, colour) in enumerate(zip(metrics, (BLUE, ORANGE))):
            height = 0.8 / len(metrics)
            at = rows + height * (index + 0.5) - 0.4
            ax.barh(
                at, mean[metric], height, xerr=error[metric], color=colour, label=_SHOWN[metric]
            )
        ax.set_yticks(rows, mean.index, fontsize=9)
        ax.invert_yaxis()
        ax.set_xlabel("RMSE" if metrics[0] == "average" else "estimation error ‖β̂ − β‖₁")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2, frameon=False, fontsize=9)
    return png(figure)


def _across_environments(ax: Any, study: str, part: pd.DataFrame) -> None:
    rmse = part[part["metric"] == "rmse"]
    methods = [name for name in _LINES if name in set(rmse["method"])]
    for index, method in enumerate(methods):
        rows, style = rmse[rmse["method"] == method], series(index)
        if study in _SHIFTS:
            ax.plot(rows["environment"].astype(float), rows["mean"], label=method, **style)
        else:
            ax.plot(rows["environment"], rows["mean"], label=method, **{**style, "linestyle": ""})
            ax.tick_params(axis="x", labelrotation=90 if len(rows) > 3 else 0, labelsize=8)
    ax.set(xlabel=_SHIFTS.get(study, "test environment"), ylabel="RMSE")
    ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3, frameon=False, fontsize=8)
