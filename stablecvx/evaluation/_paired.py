"""Whether one model's average error is really below another's, on the same test rows."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import t

from .._common import as_vector, collected, group_codes
from ._environments import row_errors

LEVEL = 0.95


class Change(NamedTuple):
    """In the average RMSE over the environments, relative to the baseline's; with its interval."""

    estimate: float
    low: float
    high: float


def paired_change(model: Any, baseline: Any, X: Any, y: Any, environments: Any) -> Change:
    """The interval allows for the chance in the test rows, and takes both fits as they are.

    It is by the delta method. Each row's influence is its squared error over twice its
    environment's RMSE, and both models' influences are on the same rows.
    """
    X, y, codes = collected(X), as_vector(y), group_codes(environments)[0]
    squared = pd.DataFrame([row_errors(each, X, y)["squared"] for each in (model, baseline)]).T
    rmse = np.sqrt(squared.groupby(codes).mean())
    ours, theirs = rmse.mean()
    if not theirs:
        return Change(*[np.inf if ours else 0.0] * 3)
    influences = (squared / (2 * rmse.loc[codes].to_numpy())).fillna(0.0)
    paired = (influences[0] - ours / theirs * influences[1]).groupby(codes)
    # One row shows no spread, so all of its environment's difference may be chance.
    variances = (paired.var() / paired.size()).fillna((rmse[0] - rmse[1]) ** 2)
    error = np.sqrt(variances.sum()) / len(rmse) / theirs
    freedom = max(len(codes) - len(rmse), len(rmse) - 1, 1)
    change, margin = ours / theirs - 1, t.ppf((1 + LEVEL) / 2, freedom) * error
    return Change(change, change - margin, change + margin)
