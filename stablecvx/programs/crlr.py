"""Causally Regularized Logistic Regression (Shen, Cui, Kuang, Li and Chen, ACM MM 2018)."""

from __future__ import annotations

from math import inf

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from ._binarize import thresholds
from ._losses import LogisticLoss
from ._mean_difference import MeanDifference
from ._program import Program, UserConstraints, weighted_cross_product

__all__ = ["CRLRProgram"]


class CRLRProgram(Program):
    """The printed CRLR program, for X of shape (n, p) and y of 0s and 1s. Weights sum to 1::

        minimise    Σᵢ Wᵢ log(1 + exp((1 − 2Yᵢ) xᵢβ))
        subject to  Σⱼ ‖X₋ⱼᵀ(W⊙Iⱼ) / WᵀIⱼ − X₋ⱼᵀ(W⊙(1−Iⱼ)) / Wᵀ(1−Iⱼ)‖² ≤ λ1
                    ‖W‖² ≤ λ2,   ‖β‖² ≤ λ3,   ‖β‖₁ ≤ λ4,   (Σₖ Wₖ − 1)² ≤ λ5,   W ≥ 0

    The arguments are those of `stablecvx.CRLR`, with numbers for bounds. `Program` lists the
    attributes; there are also ``thresholds`` and ``treated``, the boolean matrix I. A constant
    feature has only one group, and the sum over j skips it.
    """

    _roles = {
        "lambda1": "balance",
        "lambda2": "dispersion",
        "lambda3": "l2",
        "lambda4": "l1",
        "lambda5": "mean",
    }
    _share, _room = 0.05, 1.0001

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        lambda1: float = inf,
        lambda2: float = inf,
        lambda3: float = inf,
        lambda4: float = inf,
        lambda5: float = 0.0,
        *,
        fit_intercept: bool = True,
        balance_mask: ArrayLike | None = None,
        constraints: UserConstraints | None = None,
        binarize: str | ArrayLike = "auto",
        keep_class_share: bool = False,
    ) -> None:
        bounds = (lambda1, lambda2, lambda3, lambda4, lambda5)
        super().__init__(X, y, bounds, fit_intercept, balance_mask, constraints)
        if not np.all((self.y == 0) | (self.y == 1)):
            raise ValueError("CRLRProgram needs y of 0s and 1s; stablecvx.CRLR takes any labels.")
        self.thresholds = thresholds(self.X, binarize)
        self.treated = self.thresholds < self.X
        self.keep_class_share = keep_class_share

    def _row_losses(self, eta: cp.Expression) -> cp.Expression:
        return cp.logistic(cp.multiply(1 - 2 * self.y, eta))

    def _terms(self, W: cp.Expression, beta: cp.Expression) -> dict[str, cp.Expression]:
        X = self.X
        splits = self.treated.any(axis=0) & ~self.treated.all(axis=0)
        splits &= self.balance_mask.any(axis=1)
        balance = cp.Constant(0.0)
        if splits.any():
            ones = np.ones((self.n, 1))
            treated, control = (
                weighted_cross_product(group, W, X) / weighted_cross_product(group, W, ones)
                for group in (self.treated[:, splits], ~self.treated[:, splits])
            )
            # Row j is the vector inside the paper's j-th norm; the mask turns X into X₋ⱼ.
            balance = cp.sum_squares(cp.multiply(self.balance_mask[splits], treated - control))
        return {
            "lambda1": balance,
            "lambda2": cp.sum_squares(W),
            "lambda3": cp.sum_squares(beta),
            "lambda4": cp.norm1(beta),
            "lambda5": cp.square(cp.sum(W) - 1),
        }

    def _additions(self) -> dict[str, cp.Constraint]:
        if not self.keep_class_share:
            return {}
        return {"class_share": (self.y - self.y.mean()) @ self.W == 0}

    @property
    def _weight_unit(self) -> float:
        return 1 / self.n

    @property
    def _dispersion_unit(self) -> float:
        return 1 / self.n

    def _make_loss(self) -> LogisticLoss:
        return LogisticLoss(self.y)

    def _make_balance(self) -> MeanDifference:
        share = (self.y - self.y.mean())[None] if self.keep_class_share else None
        return MeanDifference(self._design, self.treated, self.balance_mask, share)
