"""How much each feature depends on the others, and how much of that is left once y is known."""

from __future__ import annotations

import numpy as np

from .._common import Array
from ._ties import z_scores

#: This is added to the correlation matrix's diagonal, so that collinear columns can be inverted.
_RIDGE = 1e-6
#: Once y is known, a spurious feature keeps less than this part of the usual share of dependence.
_OF_USUAL = 0.5


def explained_by_others(X: Array, counts: Array, mask: Array) -> Array:
    """The R² of each standardised column on the columns that ``mask`` pairs it with."""
    correlation = X.T @ (counts[:, None] * X) / counts.sum()
    precision = np.linalg.inv(correlation + _RIDGE * np.eye(len(correlation)))
    unexplained = np.empty(len(correlation))
    # A block of the precision matrix is the inverse of those columns' covariance given the rest.
    blocks, block_of = np.unique(~mask, axis=0, return_inverse=True)
    for index, block in enumerate(blocks):
        variances = np.linalg.inv(precision[np.ix_(block, block)]).diagonal()
        members = block_of.ravel() == index  # NumPy 2.0.0 gives it a second axis
        unexplained[members] = variances[members[block]]
    return np.maximum(correlation.diagonal() - unexplained, 0.0)


def given_targets(X: Array, targets: Array, counts: Array) -> Array:
    """The residuals of X's least-squares fit on the targets. All three are standardised."""
    root = np.sqrt(counts)[:, None]
    # The indicators of several classes are collinear, and the cut-off removes that direction.
    slopes = np.linalg.lstsq(root * targets, root * X, rcond=1e-10)[0]
    return z_scores(X - targets @ slopes, counts)


def comes_through_y(plain: Array, given_y: Array, suspect: Array, importance: Array) -> Array:
    """The suspects that keep far less of their dependence, once y is known, than a cause does."""
    shares = np.divide(given_y, plain, np.ones(len(plain)), where=plain > 0)
    # The features that are not suspects show how much a cause keeps in this table. Correlated
    # causes may all be suspects, and the table as a whole then has to show it.
    usual = max(_mean_share(plain, given_y, each) for each in (importance * ~suspect, importance))
    # A strong cause also loses much of its dependence, but not nearly as much as a spurious feature
    # beside it. So the cut is no higher than the geometric mean of the least and the usual share.
    least = shares[suspect].min(initial=1.0)
    return suspect & (shares < _OF_USUAL * usual) & (shares <= np.sqrt(least * usual))


def _mean_share(plain: Array, given_y: Array, importance: Array) -> float:
    """The share of their dependence that features keep given y, up to 1; 0 if none has any."""
    total = importance @ plain
    return min(importance @ given_y / total, 1.0) if total > 0 else 0.0
