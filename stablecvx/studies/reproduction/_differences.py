"""Paired differences between methods, which meet the same data on each seed."""

from __future__ import annotations

from collections.abc import Sequence

import pandas as pd
from scipy.stats import t

from ._study import SETTING, Outcome

#: The figures that are compared. For each of them, lower is better.
ERRORS = ("average", "stability", "worst", "beta_s_error", "beta_v_error", "beta_error")
_COLUMNS = [*SETTING, "method", "against", "metric", "difference", "low", "high", "repeats"]


def differences(outcomes: Sequence[Outcome], against: str | None) -> pd.DataFrame:
    """Each method's figure less that of ``against``: the mean over seeds, in a 95% t interval."""
    parts = [] if against is None else [_within(outcome, against) for outcome in outcomes]
    parts = [part for part in parts if len(part)]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=_COLUMNS)


def _within(outcome: Outcome, against: str) -> pd.DataFrame:
    rows = outcome.results[outcome.results["metric"].isin(ERRORS)]
    base = rows["method"] == against
    pairs = rows[~base].merge(rows[base][["seed", "metric", "value"]], on=["seed", "metric"])
    pairs["gap"] = pairs["value_x"] - pairs["value_y"]
    groups = pairs.groupby([*SETTING, "method", "metric"], sort=False, dropna=False)["gap"]
    table = groups.agg(difference="mean", std_error="sem", repeats="count").reset_index()
    margin = t.ppf(0.975, table["repeats"] - 1) * table["std_error"]
    low, high = table["difference"] - margin, table["difference"] + margin
    return table.assign(against=against, low=low, high=high)[_COLUMNS]
