"""Decorrelated Weighting Regression (Kuang, Xiong, Cui, Athey and Li, AAAI 2020)."""

from __future__ import annotations

from math import inf

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from ._covariance import Covariance
from ._losses import SquaredLoss
from ._program import Program, UserConstraints, weighted_cross_product

__all__ = ["DWRProgram"]


class DWRProgram(Program):
    """The printed DWR program, for X of shape (n, p) and y of shape (n,). Weights average 1::

        minimise    Σᵢ Wᵢ (Yᵢ − Xᵢβ)²
        subject to  ‖β‖₁ ≤ λ1
                    Σⱼ ‖Xⱼᵀ Σ_W X₋ⱼ / n − (XⱼᵀW / n)(X₋ⱼᵀW / n)‖² ≤ λ2
                    (1/n) Σᵢ Wᵢ² ≤ λ3,   ((1/n) Σᵢ Wᵢ − 1)² ≤ λ4,   W ≥ 0

    The arguments are those of `stablecvx.DWR`, with numbers for bounds. `Program` lists the
    attributes.
    """

    _roles = {"lambda1": "l1", "lambda2": "balance", "lambda3": "dispersion", "lambda4": "mean"}
    _share, _room = 0.2, 1.25
    _weight_unit = 1.0
    _dispersion_unit = 1.0

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        lambda1: float = inf,
        lambda2: float = inf,
        lambda3: float = inf,
        lambda4: float = 0.0,
        *,
        fit_intercept: bool = True,
        balance_mask: ArrayLike | None = None,
        constraints: UserConstraints | None = None,
    ) -> None:
        bounds = (lambda1, lambda2, lambda3, lambda4)
        super().__init__(X, y, bounds, fit_intercept, balance_mask, constraints)

    def _row_losses(self, eta: cp.Expression) -> cp.Expression:
        return cp.square(self.y - eta)

    def _terms(self, W: cp.Expression, beta: cp.Expression) -> dict[str, cp.Expression]:
        X, n = self.X, self.n
        means = weighted_cross_product(X, W, np.ones((n, 1))) / n
        # Row j is the vector inside the paper's j-th norm; the mask turns X into X₋ⱼ.
        covariances = weighted_cross_product(X, W, X) / n - means @ means.T
        return {
            "lambda1": cp.norm1(beta),
            "lambda2": cp.sum_squares(cp.multiply(self.balance_mask, covariances)),
            "lambda3": cp.sum_squares(W) / n,
            "lambda4": cp.square(cp.sum(W) / n - 1),
        }

    def _make_loss(self) -> SquaredLoss:
        return SquaredLoss(self.y)

    def _make_balance(self) -> Covariance:
        return Covariance(self._design, self.balance_mask, self.bounds["lambda4"] == 0)
