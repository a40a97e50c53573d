"""Closed-form global balancing, and the effects that balancing weights reveal."""

from __future__ import annotations

import itertools

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_consistent_length

from .._common import Array, as_plain, check_mask, dense, numeric_table, warn
from ..errors import InfeasibleBoundsError, WeightWarning
from ..metrics import effective_sample_size
from ..programs import check_size, thresholds
from ._balancers import GlobalBalancer
from ._columns import aligned, by_levels, index_of, table_of
from ._comparison import check_outcome, weighted_difference
from ._confounder import ConfounderBalancer


def pattern_weights(X: ArrayLike) -> Array:
    """Wᵢ = 1 / P̂(X = xᵢ), which makes two-valued features exactly independent.

    This is Proposition 3.3 of Kuang et al. (2018). It needs every one of the 2ᵖ patterns to occur.
    """
    rows = check_array(numeric_table(X), dtype=np.float64)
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
    X: ArrayLike,
    y: ArrayLike,
    weights: ArrayLike | str = "confounder",
    *,
    estimand: str = "ATT",
    balance_mask: ArrayLike | None = None,
) -> pd.Series:
    """Each feature's effect on y: the weighted mean of its treated rows minus its control rows'.

    Features split as in `stablecvx.CRLR`, and a warning names the cuts of those with more than two
    values. A constant feature gets NaN. So does one that cannot be balanced, with a warning. The
    figure is causal only if the other features hold every confounder, and none that the feature or
    y causes.

    Parameters
    ----------
    X : array or DataFrame of shape (n, p)
        The features, each of which is a treatment in turn. So is each level of a category.
    y : array of shape (n,)
        The outcome.
    weights : "confounder", "global" or array of shape (n,)
        ``"confounder"`` balances exactly for each feature in turn. ``"global"`` uses one exact
        `GlobalBalancer` for all. For looser balance, pass a fitted weighter's ``weights_``.
    estimand : str
        For ``"confounder"``: whom each effect describes, as in `ConfounderBalancer`.
    balance_mask : boolean array of shape (p, p), optional
        Row j marks the features to balance for feature j; see `stablecvx.one_hot_mask`.
    """
    index, X = index_of(X), as_plain(X)
    rows, names, source = by_levels(table_of(X))
    check_size(*rows.shape)
    rows = dense(rows)
    target, p = check_outcome(aligned(y, index, "y"), np.ones(len(rows), bool)), rows.shape[1]
    cuts, mask = thresholds(rows, "auto"), check_mask(balance_mask, source[-1] + 1)
    mask = mask[np.ix_(source, source)] & (source[:, None] != source)
    treated, how = cuts < rows, weights if isinstance(weights, str) else None
    if how not in (None, "confounder", "global"):
        raise ValueError(f"weights must be 'confounder', 'global' or an array; got {weights!r}.")
    if (how != "confounder" and estimand != "ATT") or (how is None and balance_mask is not None):
        raise ValueError("estimand needs weights='confounder', and balance_mask needs a named way.")
    if how is None:
        shared = np.asarray(aligned(weights, index, "weights"), dtype=float)
        check_consistent_length(rows, shared)
        effective_sample_size(shared)  # refuses anything that is not a set of weights
    elif how == "global":
        shared = GlobalBalancer(0.0, balance_mask=mask).fit(rows).weights_
    if cut := [
        f"{names[j]!r} at {cuts[j]:.6g}" for j in range(p) if len(np.unique(rows[:, j])) > 2
    ]:
        warn(f"Features with more than two values were cut: {', '.join(cut)}.", WeightWarning, 2)
    effects, table = np.full(p, np.nan), pd.DataFrame(rows, columns=names)
    for j in np.flatnonzero(treated.any(axis=0)).tolist():
        if how == "confounder":
            balancer = ConfounderBalancer(names[j], estimand=estimand, threshold=cuts[j])
            try:
                shared = balancer.fit(table.iloc[:, [j, *np.flatnonzero(mask[j])]]).weights_
            except InfeasibleBoundsError as error:
                reason = str(error).partition(" No weights")[0]
                warn(f"The effect of {names[j]!r} is NaN. {reason}", WeightWarning, 2)
                continue
        effects[j] = weighted_difference(target, shared, treated[:, j])
    return pd.Series(effects, names if isinstance(X, pd.DataFrame) else None, name="effect")
