"""Causally Regularized Logistic Regression (Shen, Cui, Kuang, Li and Chen, ACM MM 2018)."""

from __future__ import annotations

from functools import cached_property
from math import inf

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import expit

from .._common import Array, Matrix, dense_columns
from ._binarize import smaller_groups, thresholds
from ._data import constant
from ._link import implies_logit
from ._program import Program, UserConstraints

__all__ = ["CRLRProgram"]


class CRLRProgram(Program):
    """The printed CRLR program, for X of shape (n, p) and y of 0s and 1s. Weights sum to 1::

        minimise    Σᵢ Wᵢ log(1 + exp((1 − 2Yᵢ) xᵢβ))
        subject to  Σⱼ ‖X₋ⱼᵀ(W⊙Iⱼ) / WᵀIⱼ − X₋ⱼᵀ(W⊙(1−Iⱼ)) / Wᵀ(1−Iⱼ)‖² ≤ λ1
                    ‖W‖² ≤ λ2,   ‖β‖² ≤ λ3,   ‖β‖₁ ≤ λ4,   (Σₖ Wₖ − 1)² ≤ λ5,   W ≥ 0

    `Program` lists the attributes; there are also ``thresholds`` and ``treated``, the boolean
    matrix I. A constant feature has only one group, and the sum over j skips it. With
    ``sample_weight`` s, ‖W‖² becomes Σᵢ Wᵢ² / sᵢ.

    Parameters
    ----------
    X
        The features, of shape (n, p).
    y
        The labels, which are 0 or 1.
    sample_weight
        How many times each row counts.
    lambda1, lambda2, lambda3, lambda4, lambda5
        The bounds, as numbers. ``inf`` drops a constraint, and 0 makes it an equality.
    fit_intercept, balance_mask, constraints, binarize, keep_class_share
        As in `stablecvx.CRLR`.
    """

    roles = {
        "lambda1": "balance",
        "lambda2": "dispersion",
        "lambda3": "l2",
        "lambda4": "l1",
        "lambda5": "mean",
    }
    _formulas = {
        "objective": r"\sum_i W_i \log(1 + \exp((1 - 2 Y_i)\, ETA))",
        "lambda1": r"\sum_j \|X_{-j}^\top (W \odot I_j) / W^\top I_j"
        r" - X_{-j}^\top (W \odot (1 - I_j)) / W^\top (1 - I_j)\|^2",
        "lambda2": r"\sum_i SQUARE",
        "lambda3": r"\|\beta\|_2^2",
        "lambda4": r"\|\beta\|_1",
        "lambda5": r"(\sum_i W_i - 1)^2",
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
        sample_weight: ArrayLike | None = None,
    ) -> None:
        bounds = (lambda1, lambda2, lambda3, lambda4, lambda5)
        super().__init__(X, y, bounds, fit_intercept, balance_mask, constraints, sample_weight)
        if not np.all((self.y == 0) | (self.y == 1)):
            raise ValueError("CRLRProgram needs y of 0s and 1s; stablecvx.CRLR takes any labels.")
        self.thresholds = thresholds(self.X, binarize, self.sample_weight)
        self.keep_class_share = keep_class_share
        if keep_class_share:
            share = np.average(self.y, weights=self.sample_weight)
            self.extra_constraints["class_share"] = (self.y - share) @ self.W == 0

    @cached_property
    def treated(self) -> Matrix:
        if not sparse.issparse(self.X):
            return self.thresholds < self.X
        columns = zip(dense_columns(self.X, range(self.p)), self.thresholds)
        return sparse.vstack(
            [sparse.csr_array([column > cut]) for column, cut in columns]
        ).T.tocsr()

    @property
    def uniform_weight(self) -> float:
        return 1 / self.count

    def row_losses(self, eta: cp.Expression) -> cp.Expression:
        return cp.logistic(cp.multiply(constant(1 - 2 * self.y, "sign"), eta))

    def inverse_link(self, eta: Array) -> Array:
        return expit(eta)

    def _loss_suits_link(self) -> bool:
        return implies_logit(self.row_losses, self.y)

    def _known_formulas(self) -> dict[str, tuple[cp.Expression, str]]:
        known = super()._known_formulas()
        if (
            self.keep_class_share
            and (held := self.extra_constraints.get("class_share")) is not None
        ):
            known["class_share"] = held.args[0], r"\sum_i W_i\, (Y_i - \bar Y)"
        return known

    def build_terms(self, W: cp.Expression, beta: cp.Expression) -> dict[str, cp.Expression]:
        return {
            "lambda1": cp.sum_squares(self._mean_differences(W)),
            "lambda2": self._squares(W),
            "lambda3": cp.sum_squares(beta),
            "lambda4": cp.norm1(beta),
            "lambda5": cp.square(cp.sum(W) - 1),
        }

    def _mean_differences(self, W: cp.Expression) -> cp.Expression:
        """Row j is the vector inside the paper's j-th norm, up to its sign."""
        # Summing over the smaller group keeps the matrices sparse, and the difference accurate.
        smaller = smaller_groups(self.X, self.thresholds)
        splits = (smaller.sum(axis=0) > 0) & self.balance_mask.any(axis=1)
        if not splits.any():
            return cp.Constant(np.zeros(1))
        smaller, mask = smaller if splits.all() else smaller[:, splits], self.balance_mask[splits]
        X, group = constant(self._near, "X"), constant(smaller, "I")
        sums, weights = group.T @ cp.multiply(W.reshape((-1, 1), "F"), X), (group.T @ W)[:, None]
        inside, outside = sums / weights, ((W @ X)[None, :] - sums) / (cp.sum(W) - weights)
        # The mask turns X into X₋ⱼ.
        return cp.multiply(mask, inside - outside)
