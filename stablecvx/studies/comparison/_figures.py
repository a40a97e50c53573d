"""Profiles, scaling curves and convergence, from a comparison's results."""

from __future__ import annotations

import json
import math
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ...reporting import label, panels, plot_profile, series
from ._quality import INSTANCE, SAME

if TYPE_CHECKING:
    from matplotlib.figure import Figure

#: Through two points, any curve is a straight line.
LEAST_SIZES = 3
_MOST_TRACES = 4
#: What each measure's column is called in a report.
WORDS = {
    **{"seconds": "total time", "solve_time": "solve time"},
    **{"cpu_time": "CPU time", "iterations": "iterations"},
}
_LEAST = {"iterations": 1.0}  # a ratio needs more than 0


def profiles(rows: pd.DataFrame, entries: list[str], title: str, by: str) -> Figure:
    """A panel for each level, over all the instances. ``by`` is the column that is ranked."""
    levels = rows.groupby("level", sort=False)
    figure, axes = panels(math.ceil(len(levels) / 2), min(len(levels), 2), 5.6)
    for (level, part), ax in zip(levels, axes):
        timed = part.assign(
            seconds=part[by].where(part["verified"]).clip(lower=_LEAST.get(by, 1e-6))
        )
        times = timed.pivot(index=INSTANCE, columns="entry", values="seconds")
        plot_profile(times[[x for x in entries if x in times]], ax).legend().remove()
        ax.set(title=f"{title}, {level} accuracy", xlabel=f"{WORDS[by]} / the least verified")
        for line, entry in zip(ax.lines, (x for x in entries if x in times)):
            line.set(**series(entries.index(entry)))
    return _with_legend(figure, entries)


def quality(rows: pd.DataFrame, ranking: pd.DataFrame, entries: list[str], by: str) -> Figure:
    """At the finest level: a profile of the objective gaps, and their means against the measure."""
    rows = _finest(rows)
    ranks = ranking[ranking["level"] == rows["level"].iloc[0]].set_index("entry")
    gaps = 100 * rows.pivot(index=INSTANCE, columns="entry", values="objective_gap")
    figure, (left, right) = panels(1, 2, 5.6)
    same, end = 100 * SAME, 2 * max(1.0, gaps.max().max())
    for entry in (x for x in entries if x in gaps):
        style, found = series(entries.index(entry)), np.sort(gaps[entry].dropna().clip(lower=same))
        places = np.unique([same, *found, end])
        shares = np.searchsorted(found, places, "right") / len(gaps)
        left.step(places, shares, where="post", label=label(entry), **style, markevery=slice(-1))
        mean = max(100 * ranks["objective_gap"][entry], same)
        style.update(markersize=8, linestyle="")
        right.plot(ranks["mean_all"][entry], mean, **style)
    left.set(xscale="log", xlabel="objective gap (%)", title="Profile of the objective gaps")
    left.set(ylabel="share of problems within that gap", ylim=(-0.03, 1.03))
    top = 2 * max(1.0, 100 * ranks["objective_gap"].max())
    right.set(yscale="log", ylim=(same / 1.5, top), title="Cost against quality")
    right.set(xlabel=f"mean {WORDS[by]}", ylabel="mean objective gap (%)", xlim=(0, None))
    for axis in (left.xaxis, right.yaxis):  # a gap below the first tick counts as none
        axis.set_major_formatter(lambda x, _: f"{'≤ ' * bool(x < 2 * same)}{x:g}")
    return _with_legend(figure, entries)


def scaling(rows: pd.DataFrame, entries: list[str]) -> Figure | None:
    """A panel for each problem that has enough sizes."""
    rows = _finest(rows).assign(size=lambda x: x["n"] * x["p"] * (x["p"] - 1))
    rows = rows[rows.groupby("problem")["size"].transform("nunique") >= LEAST_SIZES]
    if not (problems := rows[rows["verified"]].groupby("problem", sort=False)).ngroups:
        return None
    columns = 4 if len(problems) > 4 else min(len(problems), 2)
    shape = (2.8, 2.4) if columns == 4 else (5.2, 3.8)
    figure, axes = panels(math.ceil(len(problems) / columns), columns, *shape)
    for (problem, part), ax in zip(problems, axes):
        sizes = rows[rows["problem"] == problem].groupby("size")[["n", "p"]].first()
        for entry, line in part.groupby("entry", sort=False):
            times = line.groupby("size")["seconds"].median().reindex(sizes.index)
            ax.loglog(times.index, times, label=label(entry), **series(entries.index(entry)))
        ax.set_xticks(sizes.index, [f"{n}×{p}" for n, p in sizes.to_numpy()], fontsize=8)
        ax.set_xticks([], minor=True)
        ax.set_title(label(problem), fontsize=10)
    figure.supxlabel("rows × features, placed by rows × ordered pairs", fontsize=10)
    figure.supylabel("seconds for a verified fit", fontsize=10)
    return _with_legend(figure, entries)


def convergence(results: pd.DataFrame, entries: list[str]) -> Figure | None:
    """For a few problems, the largest instance among those that most solvers finished."""
    rows = results[(results["trace"] != "") & (results["repeat"] == 0)]
    if rows.empty:
        return None
    problems = list(_finest(rows).groupby("problem", sort=False))
    problems = problems[:: math.ceil(len(problems) / _MOST_TRACES)]
    figure, axes = panels(math.ceil(len(problems) / 2), min(len(problems), 2), 5.6)
    for (problem, part), ax in zip(problems, axes):
        (_, n, p, _), case = max(
            part.groupby(INSTANCE), key=lambda g: (len(g[1]), g[0][1] * g[0][2])
        )
        for entry, trace in zip(case["entry"], case["trace"]):
            seconds, residual = np.array(json.loads(trace)).T
            style = {**series(entries.index(entry)), "markevery": max(1, len(seconds) // 25)}
            ax.loglog(seconds, np.maximum(residual, 1e-16), label=label(entry), **style)
        ax.set(xlabel="seconds", ylabel="KKT residual", title=f"{label(problem)}, {n} × {p}")
        ax.tick_params(axis="x", which="minor", labelbottom=False)
    return _with_legend(figure, entries)


def _finest(rows: pd.DataFrame) -> pd.DataFrame:
    order = rows.assign(rough=rows["level"] == "low").sort_values(["rough", "accuracy"])
    return rows[rows["level"] == order["level"].iloc[0]]


def _with_legend(figure: Figure, entries: list[str]) -> Figure:
    drawn = {line.get_label(): line for ax in figure.axes for line in ax.lines}
    lines = [drawn[name] for name in map(label, entries) if name in drawn]
    columns = min(max(len(lines), 1), int(figure.get_figwidth() / 1.35))
    figure.legend(
        handles=lines, loc="outside upper center", ncols=columns, fontsize=9, frameon=False
    )
    return figure
