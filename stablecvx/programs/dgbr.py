"""Deep Global Balancing Regression (Kuang, Cui, Athey, Xiong and Li, KDD 2018)."""

from __future__ import annotations

from math import inf

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike
from scipy.special import expit

from .._common import Array, check_finite
from ._binarize import check_binary
from ._data import constant
from ._network import Network
from ._program import Program

__all__ = ["DGBRProgram"]


class DGBRProgram(Program):
    """The printed DGBR program with its network fixed, for X and y of 0s and 1s::

        minimise    Σᵢ Wᵢ log(1 + exp((1 − 2Yᵢ) φ(Xᵢ)β))
        subject to  Σⱼ ‖φ(X₋ⱼ)ᵀ(W⊙Xⱼ) / WᵀXⱼ − φ(X₋ⱼ)ᵀ(W⊙(1−Xⱼ)) / Wᵀ(1−Xⱼ)‖² ≤ λ1
                    Σᵢ Wᵢ² ‖Xᵢ − X̂ᵢ‖² ≤ λ2,   ‖W‖² ≤ λ3,   ‖β‖² ≤ λ4,   ‖β‖₁ ≤ λ5
                    (Σₖ Wₖ − 1)² ≤ λ6,   W ≥ 0

    φ is the encoder of ``network``, such as a fitted `stablecvx.DGBR`'s ``network_``, and X̂ is its
    reconstruction. λ7 bounds the network alone, so it is not here. `Program` lists the attributes;
    ``X`` holds φ(X), and ``features`` holds X.

    Parameters
    ----------
    X
        The features, of shape (n, p).
    y
        The labels, which are 0 or 1.
    network
        The fixed auto-encoder.
    sample_weight
        How many times each row counts.
    lambda1, lambda2, lambda3, lambda4, lambda5, lambda6
        The bounds, as numbers. ``inf`` drops a constraint, and 0 makes it an equality.
    fit_intercept
        As in `stablecvx.DGBR`.
    """

    roles = {
        "lambda1": "balance",
        "lambda2": "reconstruction",
        "lambda3": "dispersion",
        "lambda4": "l2",
        "lambda5": "l1",
        "lambda6": "mean",
    }
    _formulas = {
        "objective": r"\sum_i W_i \log(1 + \exp((1 - 2 Y_i)\, ETA))",
        "lambda1": r"\sum_j \|\phi(X_{-j})^\top (W \odot X_j) / W^\top X_j"
        r" - \phi(X_{-j})^\top (W \odot (1 - X_j)) / W^\top (1 - X_j)\|^2",
        "lambda2": r"\sum_i \|x_i - \hat x_i\|^2\, SQUARE",
        "lambda3": r"\sum_i SQUARE",
        "lambda4": r"\|\beta\|_2^2",
        "lambda5": r"\|\beta\|_1",
        "lambda6": r"(\sum_i W_i - 1)^2",
    }
    _row = r"\phi(x_i)"

    def __init__(
        self,
        X: ArrayLike,
        y: ArrayLike,
        network: Network,
        lambda1: float = inf,
        lambda2: float = inf,
        lambda3: float = inf,
        lambda4: float = inf,
        lambda5: float = inf,
        lambda6: float = 0.0,
        *,
        fit_intercept: bool = True,
        sample_weight: ArrayLike | None = None,
    ) -> None:
        self.features, self.network = check_finite("X", X, 2), network
        check_binary(self.features, "Turn them into 0s and 1s first.")
        bounds = (lambda1, lambda2, lambda3, lambda4, lambda5, lambda6)
        codes = network.codes(self.features)
        super().__init__(codes, y, bounds, fit_intercept, None, None, sample_weight)
        if not np.all((self.y == 0) | (self.y == 1)):
            raise ValueError("DGBRProgram needs y of 0s and 1s; stablecvx.DGBR takes any labels.")

    @property
    def uniform_weight(self) -> float:
        return 1 / self.count

    def row_losses(self, eta: cp.Expression) -> cp.Expression:
        return cp.logistic(cp.multiply(constant(1 - 2 * self.y, "sign"), eta))

    def inverse_link(self, eta: Array) -> Array:
        return expit(eta)

    def build_terms(self, W: cp.Expression, beta: cp.Expression) -> dict[str, cp.Expression]:
        copies = 1.0 if self.sample_weight is None else self.sample_weight
        distances = constant(np.sqrt(self.network.errors(self.features) / copies), "distances")
        return {
            "lambda1": cp.sum_squares(self._code_differences(W)),
            "lambda2": cp.sum_squares(cp.multiply(distances, W)),
            "lambda3": self._squares(W),
            "lambda4": cp.sum_squares(beta),
            "lambda5": cp.norm1(beta),
            "lambda6": cp.square(cp.sum(W) - 1),
        }

    def _code_differences(self, W: cp.Expression) -> cp.Expression:
        """Row j is the vector inside the paper's j-th norm. A constant feature is skipped."""
        splits = np.ptp(self.features, axis=0) > 0
        if not splits.any():
            return cp.Constant(np.zeros(1))
        treated = self.features.T[splits]
        codes = self.network.masked_codes(self.features)[splits].transpose(0, 2, 1)
        codes = codes - codes.mean(axis=2, keepdims=True)  # this changes only the rounding error

        def means(groups: np.ndarray) -> cp.Expression:
            sums = constant((groups[:, None] * codes).reshape(-1, self.n), "codes") @ W
            return sums.reshape(codes.shape[:2], "C") / (constant(groups, "groups") @ W)[:, None]

        return means(treated) - means(1 - treated)
