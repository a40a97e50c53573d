"""Causally Regularized Logistic Regression (Shen, Cui, Kuang, Li and Chen, ACM MM 2018)."""

from __future__ import annotations

from math import inf

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from ._binarize import thresholds
from ._data import constant
from ._program import Program, UserConstraints
from ._structure import MeanDifferences, mark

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

    roles = {
        "lambda1": "balance",
        "lambda2": "dispersion",
        "lambda3": "l2",
        "lambda4": "l1",
        "lambda5": "mean",
    }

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
        if keep_class_share:
            self.extra_constraints["class_share"] = (self.y - self.y.mean()) @ self.W == 0

    @property
    def uniform_weight(self) -> float:
        return 1 / self.n

    def row_losses(self, eta: cp.Expression) -> cp.Expression:
        return cp.logistic(cp.multiply(constant(1 - 2 * self.y, "sign"), eta))

    def build_terms(self, W: cp.Expression, beta: cp.Expression) -> dict[str, cp.Expression]:
        return {
            "lambda1": cp.sum_squares(self._mean_differences(W)),
            "lambda2": cp.sum_squares(W),
            "lambda3": cp.sum_squares(beta),
            "lambda4": cp.norm1(beta),
            "lambda5": cp.square(cp.sum(W) - 1),
        }

    def _mean_differences(self, W: cp.Expression) -> cp.Expression:
        """Row j is the vector inside the paper's j-th norm, up to its sign."""
        counts = np.count_nonzero(self.treated, axis=0)
        splits = (counts > 0) & (counts < self.n) & self.balance_mask.any(axis=1)
        if not splits.any():
            return cp.Constant(np.zeros(1))
        # Summing over the smaller group keeps the matrices sparse, and the difference accurate.
        smaller = self.treated ^ (counts > self.n / 2)
        X, group = constant(self._near, "X"), constant(smaller[:, splits], "I")
        sums, weights = group.T @ cp.multiply(W[:, None], X), (group.T @ W)[:, None]
        inside, outside = sums / weights, ((W @ X)[None, :] - sums) / (cp.sum(W) - weights)
        # The mask turns X into X₋ⱼ.
        differences = cp.multiply(self.balance_mask[splits], inside - outside)
        return mark(differences, MeanDifferences(W, self._near, self.balance_mask, smaller, splits))
