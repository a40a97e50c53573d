"""ULasso and IILasso, which penalise using correlated features together."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.model_selection import KFold
from sklearn.utils.validation import check_is_fitted, validate_data

from ..._common import Array, location_and_scale


class CorrelatedLassoCV(RegressorMixin, BaseEstimator):
    """``‖y − Xβ‖² / 2n + λ (‖β‖₁ + (α / 2) penalty)`` on z-scores, with λ and α by K-fold CV.

    With r the correlations, ``kind="iilasso"`` has the penalty |β|ᵀR|β|, where Rⱼₖ = |rⱼₖ| /
    (1 − |rⱼₖ|) off the diagonal, and ``"ulasso"`` has βᵀRβ, where Rⱼₖ = rⱼₖ². The choices are
    ``lambda_`` and ``alpha_``.

    Parameters
    ----------
    kind
        ``"iilasso"`` or ``"ulasso"``.
    lambdas
        The values of λ to try.
    alphas
        The values of α to try.
    cv
        The number of folds.
    """

    def __init__(
        self,
        kind: str = "iilasso",
        *,
        lambdas: Sequence[float] | None = None,
        alphas: Sequence[float] = (0.01, 0.1, 1.0, 10.0),
        cv: int = 5,
    ) -> None:
        self.kind = kind
        self.lambdas = lambdas
        self.alphas = alphas
        self.cv = cv

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit to the features X and the target y."""
        if self.kind not in ("iilasso", "ulasso"):
            raise ValueError(f"kind must be 'iilasso' or 'ulasso'; got {self.kind!r}.")
        rows, target = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        location, scale = location_and_scale(rows)
        Z = (rows - location) / scale
        largest = np.abs(Z.T @ target).max() / len(Z)
        lambdas = largest * np.geomspace(1, 1e-3, 16) if self.lambdas is None else self.lambdas
        strength, alpha = (grid.ravel() for grid in np.meshgrid(lambdas, self.alphas))
        errors = np.zeros(len(strength))
        for train, test in KFold(self.cv, shuffle=True, random_state=0).split(Z):
            beta = self._descend(Z[train], target[train], strength, alpha)
            fitted = (Z[test] - Z[train].mean(axis=0)) @ beta + target[train].mean()
            errors += np.square(fitted - target[test, None]).sum(axis=0)
        best = [errors.argmin()]
        self.lambda_, self.alpha_ = strength[best].item(), alpha[best].item()
        self.coef_ = self._descend(Z, target, strength[best], alpha[best], 1e-9)[:, 0] / scale
        self.intercept_ = float(target.mean() - location @ self.coef_)
        return self

    def _descend(
        self, X: Array, y: Array, strength: Array, alpha: Array, tol: float = 1e-4
    ) -> Array:
        """Coordinate descent on every setting at once; returns shape (p, settings)."""
        centred = X - X.mean(axis=0)
        gram, slope = centred.T @ centred / len(X), centred.T @ y / len(X)
        variance = np.maximum(gram.diagonal(), 1e-12)
        r = np.minimum(np.abs(gram) / np.sqrt(np.outer(variance, variance)), 1 - 1e-9)
        absolute = self.kind == "iilasso"
        R = r / (1 - r) if absolute else r**2
        np.fill_diagonal(R, 0.0)
        others, mixed = gram - np.diag(gram.diagonal()), strength * alpha
        beta = np.zeros((len(slope), len(strength)))
        for _ in range(2000):
            before = beta.copy()
            for j in range(len(slope)):
                descent, threshold, curvature = slope[j] - others[j] @ beta, strength, variance[j]
                if absolute:
                    threshold = strength + mixed * (R[j] @ np.abs(beta))
                else:
                    descent, curvature = descent - mixed * (R[j] @ beta), curvature + mixed
                beta[j] = np.sign(descent) * np.maximum(np.abs(descent) - threshold, 0) / curvature
            if np.abs(beta - before).max() <= tol * np.abs(beta).max():
                break
        return beta

    def predict(self, X: ArrayLike) -> Array:
        """The prediction for each row of X."""
        check_is_fitted(self, "coef_")
        return validate_data(self, X, dtype=np.float64, reset=False) @ self.coef_ + self.intercept_
