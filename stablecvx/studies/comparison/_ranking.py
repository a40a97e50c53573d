"""From a comparison's solves to one row for each case, and to one for each solver."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ...about import MEASURES
from ...solvers import LEVELS
from ._quality import INSTANCE, SAME, mean_gap

#: Seconds added to each time in the geometric mean, so that noise in the shortest does not decide.
SHIFT = 0.01
#: The column of the summary, and of the ranking, for each measure.
COLUMNS = {name: name.replace("total_time", "seconds") for name in MEASURES}

_MEDIANS = (
    *("objective", "violation", "optimality", "compile_time", "solve_time", "seconds", "rounds"),
    *("gram_passes", "cpu_time", "iterations", "qps_per_step", "retries"),
    *("primal_residual", "dual_residual", "objective_gap", "best_known"),
)


def labelled(results: pd.DataFrame) -> pd.DataFrame:
    """With the ``entry`` and the ``level`` of each row."""
    fit, warm = results["kind"] == "fit", results["warm_start"].eq(True)
    entry = results["solver"].where(warm | ~fit, results["solver"] + ", cold")
    return results.assign(
        entry=entry.mask(results["reported"].eq(True), entry + " (reported)"),
        level=results["level"].where(
            results["level"] != "", results["accuracy"].map("{:g}".format)
        ),
    )


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Medians over the repeats. A case is claimed, or verified, only if every repeat was."""
    table = labelled(results).assign(
        seconds=results["compile_time"] + results["solve_time"],
        claimed=results["claimed"].eq(True),
        verified=results["verified"].eq(True),
        warm_start=results["warm_start"].eq(True),
        reported=results["reported"].eq(True),
    )
    table["gram_passes"] = table["seconds"] / table["gram_time"]
    table["memory_over_X"] = table["peak_bytes"] / (8 * table["n"] * table["p"])
    how = {
        "accuracy": "min",
        "claimed": "all",
        "verified": "all",
        **dict.fromkeys(_MEDIANS, "median"),
    }
    how |= {"memory_over_X": "max"}
    how |= dict.fromkeys(["time_limit", "settings", "status", "message"], "last")
    keys = ["kind", *INSTANCE, "level", "solver", "warm_start", "reported", "entry"]
    summary = table.groupby(keys, sort=False).agg(how).reset_index()
    unverified = np.where(summary["claimed"], "wrong", "unsolved")
    outcome = summary["status"].where(summary["status"] != "ok", unverified)
    return summary.assign(outcome=outcome.mask(summary["verified"], "verified"))


def rank(summary: pd.DataFrame, rank_by: str = "total_time") -> pd.DataFrame:
    """For each kind and level, the entries in order of a measure's shifted geometric mean."""
    parts = []
    for (kind, level), rows in summary.groupby(["kind", "level"], sort=False):
        part = _ranked(rows, COLUMNS[rank_by]).assign(kind=kind, level=level, rank_by=rank_by)
        parts.append(part.rename_axis("entry").reset_index())
    ranking = pd.concat(parts, ignore_index=True)
    return ranking[["kind", "level", *ranking.columns.drop(["kind", "level"])]]


def _ranked(rows: pd.DataFrame, by: str) -> pd.DataFrame:
    """A problem that an entry cannot take lowers its coverage, and costs it nothing else."""
    low, counts = LEVELS["low"], rows.groupby("entry", sort=False).size()
    taken = rows[rows["status"] != "unsupported"]
    near = (taken["violation"] <= low.violation) & (taken["optimality"] <= low.optimality)
    at_best = (taken["objective_gap"] <= SAME).astype(float).where(taken["kind"] == "fit")
    taken = taken.assign(
        within_low=taken["verified"] | near, wrong=taken["outcome"] == "wrong", at_best=at_best
    )
    # Only the entries that take some problem count here. Otherwise none would be in common.
    is_common = taken.groupby(INSTANCE)["entry"].transform("size") == taken["entry"].nunique()
    logs = {name: _logs(taken, name) for name in (*COLUMNS.values(), "compile_time")}

    def mean(logarithms: pd.Series, name: str) -> pd.Series:
        """Each entry's shifted geometric mean. `np.average` keeps it NaN if a figure is missing."""
        means = logarithms.groupby(taken["entry"]).agg(np.average).astype(float)
        return (np.exp(means) - _shift(name)).round(12)

    table = pd.DataFrame({"problems": counts})
    table["coverage"] = taken.groupby("entry").size().reindex(counts.index, fill_value=0) / counts
    table["common"] = taken[is_common].groupby(INSTANCE).ngroups
    for name, logarithms in logs.items():
        table[name] = mean(logarithms[is_common], name)
    table["relative"] = table[by] / table[by].min()
    table["mean_all"] = mean(logs[by], by)
    # The entries take different problems, so each is set against the least on its own.
    least = logs[by].groupby([taken[name] for name in INSTANCE]).transform("min")
    table["relative_all"] = table["mean_all"] / mean(least, by)
    shares = ["verified", "within_low", "wrong", "at_best"]
    table[shares] = taken.groupby("entry")[shares].mean()
    table["objective_gap"] = taken.groupby("entry")["objective_gap"].agg(mean_gap)
    return table.sort_values([by, "relative_all"], kind="stable")


def _shift(name: str) -> float:
    return 1.0 if name == "iterations" else SHIFT


def _logs(rows: pd.DataFrame, name: str) -> pd.Series:
    """An answer that is not verified counts as the time limit, however quickly it came.

    Iterations have no limit, so it counts as twice the most that any answer took. The time to
    compile is not ranked, and counts as it was.
    """
    instead = rows["time_limit"]
    if name == "iterations":
        instead = 2 * rows[name].max()
    elif name == "compile_time":
        instead = rows[name].fillna(0.0)
    values = rows[name].where(rows["verified"], instead)
    return np.log(values.astype(float) + _shift(name))
