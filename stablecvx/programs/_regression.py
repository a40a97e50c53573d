"""The weighted loss as a function of the coefficients, and its quadratic model."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ._design import Array, Design
from ._limits import Limits
from ._losses import Loss
from ._steps import BetaStep, Extra


@dataclass(frozen=True)
class Coefficients:
    """``beta``, and the linear predictor ``level`` at the column means."""

    beta: Array
    level: float

    @property
    def terms(self) -> dict[str, float]:
        return {"l1": float(np.abs(self.beta).sum()), "l2": float(self.beta @ self.beta)}


@dataclass(frozen=True)
class Regression:
    design: Design
    loss: Loss
    fit_intercept: bool
    extra: Extra | None = None

    def coefficients(self, beta: Array, intercept: float) -> Coefficients:
        return Coefficients(beta, float(intercept + self.design.mean @ beta))

    def intercept(self, coefficients: Coefficients) -> float:
        if not self.fit_intercept:
            return 0.0
        return float(coefficients.level - self.design.mean @ coefficients.beta)

    def predict(self, coefficients: Coefficients) -> Array:
        return self.design.predict(coefficients.beta, coefficients.level)

    @property
    def column_scale(self) -> Array:
        design = self.design
        if self.fit_intercept:
            return design.scale
        size = np.hypot(design.scale * design.varies, design.mean)
        return np.where(size > 0, size, 1.0)

    def gradient(self, w: Array, eta: Array) -> tuple[Array, float]:
        """The mean weighted loss's gradient in beta, and in the level if that is free."""
        design = self.design
        slope = design.F @ (w * self.loss.derivatives(eta)[0]) / design.n
        if self.fit_intercept:
            return slope[:-1] * design.scale, float(slope[-1])
        return slope[:-1] * design.scale + slope[-1] * design.mean, 0.0

    def newton_step(
        self, w: Array, at: Coefficients, eta: Array, limits: Limits, scale: float
    ) -> tuple[BetaStep, Callable[[Array], Coefficients]]:
        """The quadratic model at ``at``, and the map from a beta to its best level there."""
        design = self.design
        first, second = self.loss.derivatives(eta)
        units = np.append(design.scale, 1.0)
        hessian = design.gram(w * second) * np.outer(units, units)
        gradient = design.F @ (w * first) / design.n * units
        # The level moves by `jump + follow @ (change in beta)`.
        follow, jump = design.mean, 0.0
        if self.fit_intercept:
            corner = max(hessian[-1, -1], 1e-300)
            follow, jump = -hessian[-1, :-1] / corner, -gradient[-1] / corner
        basis = np.vstack([np.eye(design.p), follow])
        step = BetaStep(
            basis.T @ hessian @ basis,
            gradient @ basis,
            at.beta,
            limits,
            self.column_scale,
            scale,
            self.extra,
        )
        return step, lambda beta: Coefficients(beta, at.level + jump + follow @ (beta - at.beta))
