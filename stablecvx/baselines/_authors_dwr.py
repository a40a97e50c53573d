"""The algorithm of the code that DWR's authors released."""

from __future__ import annotations

from functools import partial
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.linear_model import LinearRegression
from sklearn.utils.validation import check_is_fitted

from .._common import Array, check_count, check_nonnegative
from ..estimators import RegressorMixin, checked, training_data
from ..programs import check_size
from ._rmsprop import directions, squared_weights

_TOTAL, _DISPERSION, _RATE = 5e-4, 5e-5, 0.005


class AuthorsDWR(RegressorMixin, BaseEstimator):
    """Weights by ``steps`` of RMSProp on G, where W = G², and then weighted least squares::

        minimise  (balance / p) Σⱼ ‖cⱼ‖ + 5e-4 (ΣW − n)² + 5e-5 ΣW²
        cⱼ = XⱼᵀΣ_W X₋ⱼ / n − (XⱼᵀW / ΣW) (X₋ⱼᵀW / n)

    Unlike the printed program, the norms are not squared, and the weights never see Y.
    """

    def __init__(self, balance: float = 2000.0, steps: int = 5000) -> None:
        self.balance = balance
        self.steps = steps

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to the features X and the target y."""
        rows, target, _ = training_data(self, X, y, accept_sparse=False, y_numeric=True)
        check_size(*rows.shape)
        check_count("steps", self.steps, 1)
        gradient = partial(weight_gradient, rows, check_nonnegative("balance", self.balance))
        self.weights_ = squared_weights(gradient, len(rows), _RATE, self.steps)
        fitted = LinearRegression().fit(rows, target, sample_weight=self.weights_)
        self.coef_, self.intercept_ = fitted.coef_, float(fitted.intercept_)
        return self

    def predict(self, X: ArrayLike) -> Array:
        """The prediction for each row of X."""
        check_is_fitted(self, "coef_")
        return checked(self, X, accept_sparse=False) @ self.coef_ + self.intercept_


def weight_gradient(X: Array, balance: float, W: Array) -> Array:
    (n, p), total = X.shape, W.sum()
    centred = X - W @ X / total
    covariances = (centred.T * W) @ centred / n  # row j is cⱼ
    np.fill_diagonal(covariances, 0.0)
    imbalance = np.einsum("ij,ij->i", centred @ directions(covariances), centred) / n
    return balance / p * imbalance + 2 * _TOTAL * (total - n) + 2 * _DISPERSION * W
