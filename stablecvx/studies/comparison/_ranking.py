"""From a comparison's solves to one row for each case, and to one for each solver."""

from __future__ import annotations

import numpy as np
import pandas as pd

from ._trial import LEVELS

#: The columns that say which problem a row is of.
INSTANCE = ["problem", "n", "p", "seed"]
#: Seconds added to each time in the geometric mean, so that noise in the shortest does not decide.
SHIFT = 0.01

_MEDIANS = (
    *("objective", "violation", "optimality", "compile_time", "solve_time", "seconds", "rounds"),
    *("gram_passes", "cpu_time", "iterations", "qps_per_step", "retries"),
    *("primal_residual", "dual_residual"),
)


def labelled(results: pd.DataFrame) -> pd.DataFrame:
    """With the ``entry`` and the ``level`` of each row."""
    fit, warm = results["kind"] == "fit", results["warm_start"].eq(True)
    return results.assign(
        entry=results["solver"].where(warm | ~fit, results["solver"] + ", cold"),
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
    keys = ["kind", *INSTANCE, "level", "solver", "warm_start", "entry"]
    summary = table.groupby(keys, sort=False).agg(how).reset_index()
    unverified = np.where(summary["claimed"], "wrong", "unsolved")
    outcome = summary["status"].where(summary["status"] != "ok", unverified)
    return summary.assign(outcome=outcome.mask(summary["verified"], "verified"))


def rank(summary: pd.DataFrame) -> pd.DataFrame:
    """For each kind and level, the entries in order of their shifted geometric mean time.

    An answer that is not verified counts as the time limit, however quickly it came.
    """
    low, ok = LEVELS["low"], summary["status"] == "ok"
    near = (summary["violation"] <= low.violation) & (summary["optimality"] <= low.optimality)
    table = summary.assign(
        log=np.log(summary["seconds"].where(summary["verified"], summary["time_limit"]) + SHIFT),
        within_low=summary["verified"] | (ok & near),
        wrong=summary["outcome"] == "wrong",
    )
    parts = []
    for (kind, level), rows in table.groupby(["kind", "level"], sort=False):
        entries = rows.groupby("entry", sort=False)
        seconds = np.exp(entries["log"].mean()) - SHIFT
        part = pd.DataFrame(
            {
                "kind": kind,
                "level": level,
                "problems": entries.size(),
                "seconds": seconds,
                "relative": seconds / seconds.min(),
                **entries[["verified", "within_low", "wrong"]].mean(),
            }
        )
        parts.append(part.sort_values("seconds", kind="stable").reset_index())
    ranking = pd.concat(parts, ignore_index=True)
    return ranking[["kind", "level", *ranking.columns.drop(["kind", "level"])]]
