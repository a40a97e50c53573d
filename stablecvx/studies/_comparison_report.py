"""Tables, profiles, convergence and scaling, from a comparison's results."""

from __future__ import annotations

import json

import numpy as np
import pandas as pd

from ..reporting import Page, label, panels, plot_profile, png, series
from ._trial import CASE

_TITLES = {
    "weight_step": "Frozen weight steps",
    "beta_step": "Frozen beta-steps",
    "fit": "Whole fits",
}
_LEGEND = {"fontsize": 8, "loc": "center left", "bbox_to_anchor": (1, 0.5), "frameon": False}


def render(results: pd.DataFrame, summary: pd.DataFrame) -> tuple[str, dict[str, bytes]]:
    """The page, and its figures by file name."""
    page = Page("stablecvx: solver comparison")
    pictures: dict[str, bytes] = {}
    page.text(
        "Claimed is the solver's own status. Verified is one check for all: the constraints hold "
        "to 1e-6, and a step is within 1e-5 of its optimum, or a fit's KKT residual within tol. "
        "Only verified answers enter the profiles and the scaling curves. Times are in seconds."
    )
    solvers = list(summary["solver"].unique())
    verified = summary.assign(seconds=summary["seconds"].where(summary["verified"]))
    for kind, title in _TITLES.items():
        rows = verified[verified["kind"] == kind]
        if rows.empty:
            continue
        page.heading(title)
        if rows["seconds"].notna().any():
            figure, axes = panels(1, 1, 7, 4)
            times = rows.pivot(index=CASE, columns="solver", values="seconds")
            plot_profile(times[[s for s in solvers if s in times]], next(axes)).set_title(title)
            drawn = {f"profile-{kind}.png": png(figure)}
            if kind == "fit":
                drawn["scaling.png"] = _scaling(rows, solvers)
                drawn["convergence.png"] = _convergence(results, solvers)
            for name, picture in drawn.items():
                page.picture(picture, name.removesuffix(".png"))
            pictures |= drawn
        table = summary[summary["kind"] == kind].drop(columns=["kind", "seconds"])
        page.table(table.replace("", np.nan).dropna(axis=1, how="all"), index=False)
    page.heading("Versions and hardware")
    page.text(*filter(None, results["machine"].unique()))
    return str(page), pictures


def _scaling(rows: pd.DataFrame, solvers: list[str]) -> bytes:
    rows = rows[rows["accuracy"] == rows["accuracy"].min()].dropna(subset="seconds")
    figure, axes = panels(-(-max(rows["problem"].nunique(), 1) // 2), 2, 5.6)
    for (problem, part), ax in zip(rows.groupby("problem", sort=False), axes):
        for solver, line in part.groupby("solver", sort=False):
            entries = (line["n"] * line["p"] * (line["p"] - 1)).sort_values()
            ax.loglog(
                entries,
                line["seconds"][entries.index],
                label=solver,
                **series(solvers.index(solver)),
            )
        ax.set(xlabel="rows × ordered pairs", ylabel="seconds", title=f"Scaling: {label(problem)}")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
        ax.legend(**_LEGEND)
    return png(figure)


def _convergence(results: pd.DataFrame, solvers: list[str]) -> bytes:
    rows = results[(results["trace"] != "") & (results["repeat"] == 0)]
    figure, axes = panels(-(-rows["problem"].nunique() // 2), 2, 5.6)
    for (problem, part), ax in zip(rows.groupby("problem", sort=False), axes):
        # The largest case among those that most solvers finished.
        (*_, n, p, _), case = max(
            part.groupby(CASE), key=lambda g: (len(g[1]), g[0][1] * g[0][2], -g[0][3])
        )
        for solver, trace in zip(case["solver"], case["trace"]):
            seconds, residual = np.array(json.loads(trace)).T
            style = {**series(solvers.index(solver)), "markevery": max(1, len(seconds) // 25)}
            ax.loglog(seconds, np.maximum(residual, 1e-16), label=solver, **style)
        ax.set(xlabel="seconds", ylabel="KKT residual", title=f"{label(problem)}, {n} × {p}")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
        ax.legend(**_LEGEND)
    return png(figure)
