"""How dependent the features are, before and after weighting."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_consistent_length

from ._common import Array, as_vector, check_mask, check_memory, numeric_table
from .metrics import effective_sample_size

__all__ = ["Collinearity", "collinearity", "correlations", "dependence", "worst_pairs"]

_BYTES_PER_PAIR = 32  # a covariance, a correlation and two temporaries


def _covariance(X: ArrayLike, weights: ArrayLike | None) -> Array:
    rows = check_array(numeric_table(X), dtype=np.float64)
    p = rows.shape[1]
    subject = f"X is too large: its {p:,} features have {p * p:,} covariances"
    check_memory(_BYTES_PER_PAIR * p * p, subject, "Select fewer features.")
    w = np.ones(len(rows)) if weights is None else np.asarray(as_vector(weights), dtype=float)
    check_consistent_length(rows, w)
    effective_sample_size(w)  # refuses anything that is not a set of weights
    return np.atleast_2d(np.cov(rows - rows[w.argmax()], rowvar=False, aweights=w, ddof=0))


def correlations(X: ArrayLike, weights: ArrayLike | None = None) -> pd.DataFrame:
    """The weighted correlation matrix; NaN for a feature that the weights leave constant.

    Parameters
    ----------
    X
        The features, of shape (n, p).
    weights
        A weight for each row.
    """
    X = numeric_table(X)
    covariance = _covariance(X, weights)
    spread = np.sqrt(covariance.diagonal())
    spread[spread == 0] = np.nan
    names = getattr(X, "columns", [f"x{j}" for j in range(len(spread))])
    return pd.DataFrame(covariance / np.outer(spread, spread), names, names)


def dependence(
    X: ArrayLike, weights: ArrayLike, balance_mask: ArrayLike | None = None
) -> pd.DataFrame:
    """The covariance, correlation and variance of the features, ``before`` and ``after`` weighting.

    The first two are root mean squares over the pairs in ``balance_mask``, and the last is a mean.
    X is standardised once, before weighting. So a covariance that falls further than the
    correlation has fallen because the weights shrink the variances.
    """
    before, after = _covariance(X, None), _covariance(X, weights)
    varies, scale = before.diagonal() > 0, np.sqrt(before.diagonal())
    j, k = np.nonzero(check_mask(balance_mask, len(before)) & np.outer(varies, varies))
    table = {}
    for name, matrix, given in (("before", before, None), ("after", after, weights)):
        pairs = matrix[j, k] / (scale[j] * scale[k]), correlations(X, given).to_numpy()[j, k]
        variances = pd.Series(matrix.diagonal()[varies] / scale[varies] ** 2)
        table[name] = [*(pd.Series(each**2).mean() ** 0.5 for each in pairs), variances.mean()]
    return pd.DataFrame(table, ["covariance", "correlation", "variance"])


def worst_pairs(
    X: ArrayLike, weights: ArrayLike, count: int = 10, balance_mask: ArrayLike | None = None
) -> pd.DataFrame:
    """The balanced pairs with the largest correlation left: ``first, second, before, after``.

    Parameters
    ----------
    X
        The features, of shape (n, p).
    weights
        A weight for each row.
    count
        The most pairs to include.
    balance_mask
        A boolean p × p matrix of the pairs that count. The default is all of them.
    """
    before, after = correlations(X), correlations(X, weights)
    mask = check_mask(balance_mask, len(before))
    j, k = np.nonzero(np.triu(mask | mask.T))
    pairs = pd.DataFrame(
        {
            "first": before.index[j],
            "second": before.index[k],
            "before": before.to_numpy()[j, k],
            "after": after.to_numpy()[j, k],
        }
    ).dropna()
    return pairs.sort_values("after", key=abs, ascending=False, ignore_index=True).head(count)


@dataclass(frozen=True)
class Collinearity:
    """γ², the smallest eigenvalue of the centred covariance, and the bound 2δ/γ + δ.

    Attributes
    ----------
    gamma2_before, gamma2_after
        γ², without the weights and with them.
    bound_before, bound_after
        The bound on the error in β, without the weights and with them.
    """

    gamma2_before: float
    gamma2_after: float
    bound_before: float
    bound_after: float


def collinearity(
    X: ArrayLike, weights: ArrayLike | None = None, delta: float = 1.0
) -> Collinearity:
    """How large ‖β̂ − β‖₂ can be when a linear model is wrong by at most ``delta`` at any point.

    Parameters
    ----------
    X
        The features, of shape (n, p).
    weights
        A weight for each row, for the figures after weighting.
    delta
        The most by which the linear model is wrong at any point.
    """
    if not 0 < delta < math.inf:
        raise ValueError(f"delta must be a positive number; got {delta!r}.")
    before, after = (
        max(float(np.linalg.eigvalsh(_covariance(X, w))[0]), 0.0) for w in (None, weights)
    )
    bounds = (2 * delta / math.sqrt(g) + delta if g else math.inf for g in (before, after))
    return Collinearity(before, after, *bounds)
