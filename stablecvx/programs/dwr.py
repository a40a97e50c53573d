"""Decorrelated Weighting Regression (Kuang, Xiong, Cui, Athey and Li, AAAI 2020)."""

from __future__ import annotations

from math import inf

import cvxpy as cp
from numpy.typing import ArrayLike

from ._data import constant
from ._program import Program, UserConstraints

__all__ = ["DWRProgram"]


class DWRProgram(Program):
    """The printed DWR program, for X of shape (n, p) and y of shape (n,). Weights average 1::

        minimise    Σᵢ Wᵢ (Yᵢ − Xᵢβ)²
        subject to  ‖β‖₁ ≤ λ1
                    Σⱼ ‖Xⱼᵀ Σ_W X₋ⱼ / n − (XⱼᵀW / n)(X₋ⱼᵀW / n)‖² ≤ λ2
                    (1/n) Σᵢ Wᵢ² ≤ λ3,   ((1/n) Σᵢ Wᵢ − 1)² ≤ λ4,   W ≥ 0

    The arguments are those of `stablecvx.DWR`, with numbers for bounds. With ``sample_weight`` s,
    n is Σᵢ sᵢ and Wᵢ² becomes Wᵢ² / sᵢ. `Program` lists the attributes.

    Parameters
    ----------
    X
        The features, of shape (n, p).
    y
        The target, of shape (n,).
    sample_weight
        How many times each row counts.
    lambda1, lambda2, lambda3, lambda4
        The bounds, as numbers. ``inf`` drops a constraint, and 0 makes it an equality.
    fit_intercept, balance_mask, constraints
        As in `stablecvx.DWR`.
    """

    roles = {"lambda1": "l1", "lambda2": "balance", "lambda3": "dispersion", "lambda4": "mean"}
    uniform_weight = 1.0
    _formulas = {
        "objective": r"\sum_i W_i\, (Y_i - ETA)^2",
        "lambda1": r"\|\beta\|_1",
        "lambda2": r"\sum_j \|X_j^\top \Sigma_W X_{-j} / n"
        r" - (X_j^\top W / n)(X_{-j}^\top W / n)\|^2",
        "lambda3": r"(1/n) \sum_i SQUARE",
        "lambda4": r"((1/n) \sum_i W_i - 1)^2",
    }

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
        sample_weight: ArrayLike | None = None,
    ) -> None:
        bounds = (lambda1, lambda2, lambda3, lambda4)
        super().__init__(X, y, bounds, fit_intercept, balance_mask, constraints, sample_weight)

    def row_losses(self, eta: cp.Expression) -> cp.Expression:
        return cp.square(constant(self.y, "y") - eta)

    def build_terms(self, W: cp.Expression, beta: cp.Expression) -> dict[str, cp.Expression]:
        # When W averages exactly 1, centring a column changes nothing but the rounding error.
        # So the term then uses `_near`, which is X with any columns far from 0 centred.
        values = self._near if self.bounds["lambda4"] == 0 else self.X
        X, n = constant(values, "X"), self.count
        means = X.T @ W / n
        covariances = X.T @ cp.multiply(W.reshape((-1, 1), "F"), X) / n - cp.outer(means, means)
        # Row j is the vector inside the paper's j-th norm; the mask turns X into X₋ⱼ.
        pairs = cp.multiply(self.balance_mask, covariances)
        return {
            "lambda1": cp.norm1(beta),
            "lambda2": cp.sum_squares(pairs),
            "lambda3": self._squares(W) / n,
            "lambda4": cp.square(cp.sum(W) / n - 1),
        }
