"""How good each whole fit is: its distance from the best feasible objective that is known.

The programs are not convex, so two certified fits may differ widely. Frozen steps have one optimum.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import cvxpy as cp
import numpy as np
import pandas as pd

from ..._engine import FEASIBILITY
from ._instances import Instance
from ._own_problems import Alternation

#: The columns that say which problem a row is of.
INSTANCE = ["problem", "n", "p", "seed"]
#: Two fits that reach one local solution agree to this, relatively, even at the low level.
SAME = 1e-4
#: The best objective may be 0. So a gap is relative to at least this share of the start's.
_NEARLY_ZERO = 1e-6


def objective_gaps(results: pd.DataFrame, instances: Sequence[Instance]) -> pd.DataFrame:
    """For each row, ``objective_gap`` and the ``best_known`` objective that it is measured from.

    An infeasible fit has no gap, and cannot set the best. Nor can a fit of the penalised form.
    """
    facts = [(x.problem, x.n, x.p, x.seed, _sign(x), x.best_known) for x in instances]
    known = pd.DataFrame(facts, columns=[*INSTANCE, "sign", "shipped"]).drop_duplicates(INSTANCE)
    rows = results.merge(known, "left", INSTANCE).set_axis(results.index)
    is_fit, sign = rows["kind"] == "fit", rows["sign"]
    counts = is_fit & (rows["violation"] <= FEASIBILITY) & ~rows["penalised"].eq(True)
    cost = (sign * rows["objective"]).where(counts)
    instance = [rows[name] for name in INSTANCE]
    found = cost.groupby(instance).transform("min")
    best = np.fmin(found, sign * rows["shipped"].astype(float)).where(is_fit)
    start = rows["start_objective"].abs().groupby(instance).transform("max")
    gap = (cost - best) / np.fmax(best.abs(), _NEARLY_ZERO * start).clip(lower=np.finfo(float).tiny)
    # A global solution is proved best. If its objective is 0, a ratio would show only rounding.
    gap = gap.mask(counts & (rows["scope"] == "global"), 0.0)
    return pd.DataFrame({"objective_gap": gap, "best_known": sign * best})


def _sign(instance: Instance) -> float:
    is_written = isinstance(instance.estimator, Alternation)
    return -1.0 if is_written and isinstance(instance.data()[0].objective, cp.Maximize) else 1.0


def mean_gap(gaps: pd.Series) -> float:
    """The geometric mean of 1 + gap, less 1. One problem whose best is near 0 does not swamp it."""
    return float(np.expm1(np.log1p(gaps).mean()))


def records(summary: pd.DataFrame, instances: Sequence[Instance]) -> Iterator[str]:
    """A sentence for each instance whose best known value has been beaten."""
    fits = dict(list(summary.dropna(subset="objective_gap").groupby(INSTANCE)))
    for each in instances:
        rows = fits.get((each.problem, each.n, each.p, each.seed))
        if rows is not None and each.best_known is not None:
            best = rows.loc[rows["objective_gap"].idxmin()]
            if abs(best["best_known"] - each.best_known) > SAME * abs(each.best_known):
                yield (
                    f"{best['entry']} beats the best known value of {each.problem} at {each.n} × "
                    f"{each.p}: it reached {best['best_known']:.6g}, against {each.best_known:.6g}."
                )


def fastest_is_not_best(summary: pd.DataFrame, ranking: pd.DataFrame) -> Iterator[str]:
    """For each level, whether another entry's fits are better than those of the first in rank."""
    fits = summary[summary["kind"] == "fit"]
    for level, ranks in ranking[ranking["kind"] == "fit"].groupby("level", sort=False):
        gaps = fits[fits["level"] == level].pivot(
            index=INSTANCE, columns="entry", values="objective_gap"
        )
        # Each pair is compared on the problems that both have a feasible answer to.
        fastest = ranks["entry"].iloc[0]
        gains = np.log1p(gaps).rsub(np.log1p(gaps[fastest]), axis=0)
        if (better := gains.mean()[lambda gain: gain > SAME]).empty:
            continue
        best = better.idxmax()
        both = gaps[[fastest, best]].dropna()
        lower, higher = (gains[best] > SAME).sum(), (gains[best] < -SAME).sum()
        means = both.apply(mean_gap)
        yield (
            f"The fastest method is not the best. For whole fits at {level} accuracy, {fastest} "
            f"ranks first, but {best} reaches a better objective on {lower} of the {len(both)} "
            f"problem(s) that both solved, and a worse one on {higher}. Over all of those, the "
            f"mean gap to the best known objective is {percent(means[fastest])} for {fastest}, "
            f"and {percent(means[best])} for {best}."
        )


def percent(gap: float) -> str:
    if np.isnan(gap):
        return ""
    return "0%" if gap <= SAME / 2 else f"{gap:.2%}" if gap < 0.01 else f"{gap:,.1%}"
