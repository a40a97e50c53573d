"""Linear baselines of the CRLR and DGBR papers."""

from __future__ import annotations

import numpy as np
from sklearn.linear_model import LogisticRegression

from .._common import Array, l1_logistic
from ..diagnostics import correlations
from ..weighting import GlobalBalancer
from ._binary import LinearClassifier

#: liblinear penalises the intercept as a feature. At this scale, that penalty is all but gone.
_INTERCEPT_SCALE = 100.0


class AuthorsLogistic(LinearClassifier):
    """Minimise mean log loss + ``penalty`` ‖β‖₁: the "LR" of the code for DGBR."""

    def __init__(self, penalty: float = 0.01) -> None:
        self.penalty = penalty

    def _fit(self, X: Array, y: Array) -> None:
        if not self.penalty > 0:
            raise ValueError(f"penalty must be above 0; got {self.penalty!r}.")
        C = 1 / (self.penalty * len(X))
        fitted = l1_logistic(C, _INTERCEPT_SCALE, tol=1e-6, max_iter=1000).fit(X, y)
        self.coef_, self.intercept_ = fitted.coef_, fitted.intercept_


class TwoStep(LinearClassifier):
    """Select features by balancing, and then fit logistic regression to those, without weights.

    The paper gives no more detail. Here the features are ranked by the size of their correlation
    with the label under `stablecvx.GlobalBalancer`'s weights, and the top ``fraction`` are kept.
    """

    def __init__(self, fraction: float = 0.5) -> None:
        self.fraction = fraction

    def _fit(self, X: Array, y: Array) -> None:
        if not 0 < self.fraction <= 1:
            raise ValueError(f"fraction must be in the range (0, 1]; got {self.fraction!r}.")
        weights = GlobalBalancer(imbalance_fraction=0.01).fit(X).weights_
        effects = correlations(np.column_stack([y, X]), weights).to_numpy()[0, 1:]
        count = max(round(self.fraction * X.shape[1]), 1)
        self.selected_ = np.sort(np.argsort(-np.abs(np.nan_to_num(effects)))[:count])
        fitted = LogisticRegression(max_iter=1000).fit(X[:, self.selected_], y)
        self.coef_, self.intercept_ = np.zeros((1, X.shape[1])), fitted.intercept_
        self.coef_[:, self.selected_] = fitted.coef_
