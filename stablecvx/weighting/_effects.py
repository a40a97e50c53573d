"""Closed-form global balancing, and the effects that balancing weights reveal."""

from __future__ import annotations

import itertools

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_consistent_length, check_X_y

from ..common import Array
from ..metrics import effective_sample_size
from ..programs import thresholds
from ._balancers import ConfounderBalancer, GlobalBalancer, weighted_difference


def pattern_weights(X: ArrayLike) -> Array:
    """Wᵢ = 1 / P̂(X = xᵢ), which makes two-valued features exactly independent.

    This is Proposition 3.3 of Kuang et al. (2018). It needs every one of the 2ᵖ patterns to occur.
    """
    rows = check_array(X, dtype=np.float64)
    low, high = rows.min(axis=0), rows.max(axis=0)
    if others := np.flatnonzero(~((rows == low) | (rows == high)).all(axis=0)).tolist():
        raise ValueError(f"pattern_weights needs binary features; column {others[0]} is not.")
    seen, which, counts = np.unique(rows > low, axis=0, return_inverse=True, return_counts=True)
    p = rows.shape[1]
    if len(seen) < 2**p:
        present = set(map(tuple, seen.astype(int).tolist()))
        absent = next(bits for bits in itertools.product((0, 1), repeat=p) if bits not in present)
        raise ValueError(
            f"Only {len(seen)} of the 2^{p} patterns occur; {absent} is missing, for one. "
            "GlobalBalancer needs no such condition."
        )
    return len(rows) / counts[which.ravel()]


def causal_contributions(
    X: ArrayLike, y: ArrayLike, weights: ArrayLike | str = "confounder"
) -> pd.Series:
    """Each feature's effect on y: the weighted mean of its treated rows minus its control rows'.

    Features split as in `stablecvx.CRLR`; a constant one gets NaN. The figure is causal only if
    the other features hold every confounder, and none that the feature or y causes.

    Parameters
    ----------
    weights : "confounder", "global" or array of shape (n,)
        ``"confounder"`` balances exactly for each feature in turn. ``"global"`` uses one exact
        `GlobalBalancer` for all. For looser balance, pass a fitted weighter's ``weights_``.
    """
    rows, target = check_X_y(X, y, dtype=np.float64, y_numeric=True)
    treated = thresholds(rows, "auto") < rows
    if not isinstance(weights, str):
        shared = np.asarray(weights, dtype=float)
        check_consistent_length(rows, shared)
        effective_sample_size(shared)  # refuses anything that is not a set of weights
    elif weights == "global":
        shared = GlobalBalancer(0.0).fit(rows).weights_
    elif weights != "confounder":
        raise ValueError(f"weights must be 'confounder', 'global' or an array; got {weights!r}.")
    effects = np.full(rows.shape[1], np.nan)
    for j in np.flatnonzero(treated.any(axis=0)).tolist():
        each = isinstance(weights, str) and weights == "confounder"
        w = ConfounderBalancer(j).fit(rows).weights_ if each else shared
        effects[j] = weighted_difference(target, w, treated[:, j])
    return pd.Series(effects, getattr(X, "columns", None), name="effect")
