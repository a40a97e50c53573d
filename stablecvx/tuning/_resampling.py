"""The KDD paper's validation: sets resampled from the training rows, to shift noisy features."""

from __future__ import annotations

import numpy as np
from scipy.stats import rankdata

from ..common import Array
from ..diagnostics import correlations

#: A feature looks noisy if it loses at least this share of the largest loss of correlation.
_NOISY = 0.5
#: Rows are drawn in proportion to exp(tilt × rank), with ranks in (0, 1]. The tilts run between
#: these two, and the first leaves an effective sample of about a quarter of the rows.
_TILTS = (-8.0, 2.0)


def noisy_features(X: Array, y: Array, weights: Array) -> Array:
    """Those whose correlation with y shrinks most under weights that balance the features."""
    table = np.column_stack([y, X])
    before, after = (np.nan_to_num(correlations(table, w).iloc[0, 1:]) for w in (None, weights))
    lost = np.abs(before) - np.abs(after)
    return (lost >= _NOISY * lost.max()) & (lost > 0)


def resampled(
    X: Array, y: Array, noisy: Array, count: int, random: np.random.RandomState
) -> list[Array]:
    """Sets of n rows. The noisy features contradict y in the first, and agree in the last."""
    features, target = X[:, noisy] - X[:, noisy].mean(axis=0), y - y.mean()
    agreement = np.sign(features) @ np.sign(target @ features) * np.sign(target)
    ranks = rankdata(agreement) / len(X)
    chances = [np.exp(tilt * ranks) for tilt in np.linspace(*_TILTS, count)]
    return [random.choice(len(X), len(X), p=each / each.sum()) for each in chances]
