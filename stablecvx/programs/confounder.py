"""Direct confounder balancing for one treatment, which is a convex program."""

from __future__ import annotations

from math import inf
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.typing import ArrayLike

from .._common import (
    Array,
    as_vector,
    check_matrix,
    check_nonnegative,
    check_sample_weight,
    location_and_scale,
)
from ._data import constant, near_origin
from ._formulas import as_latex, stated

__all__ = ["ConfounderProgram"]

_ESTIMANDS = ("ATT", "ATC", "ATE", "overlap")


def check_estimand(estimand: str) -> None:
    if estimand not in _ESTIMANDS:
        raise ValueError(f"estimand must be one of {', '.join(_ESTIMANDS)}; got {estimand!r}.")


class ConfounderProgram:
    """The least dispersed weights under which treated and control rows have like confounders::

        minimise    ‖W‖²
        subject to  imbalance(W) ≤ λ1,   ‖W‖² ≤ λ2,   W ≥ 0,
                    each group's weights sum to its share of the rows

    The groups' totals are fixed, so their weighted means m₁(W) and m₀(W) are linear in W. The
    imbalance is ‖m₁ − m₀‖². For ``"ATE"`` it is ‖m₁ − x̄‖² + ‖m₀ − x̄‖², where x̄ is the mean of all
    rows. Under ``"ATT"`` the treated rows keep equal weights, and under ``"ATC"`` the controls do.

    Parameters
    ----------
    X : array or sparse matrix of shape (n, p)
        The confounders, without the treatment.
    treated : boolean array of shape (n,)
        Marks the treated rows.
    lambda1, lambda2 : float
        The bounds on the imbalance and on ‖W‖².
    estimand : {"ATT", "ATC", "ATE", "overlap"}
        Whom the effect describes; see `stablecvx.ConfounderBalancer`.
    sample_weight : array of shape (n,), optional
        A positive count s for each row. ‖W‖² then becomes Σᵢ Wᵢ² / sᵢ.

    Attributes
    ----------
    W : cvxpy.Variable of shape (n,)
        The weights.
    uniform : ndarray of shape (n,)
        The weights under which every row counts alike.
    gaps, standardised_gaps : cvxpy.Expression
        The differences of means, with a column for each confounder, in the confounder's own units
        and in its standard deviations.
    terms : dict of cvxpy.Expression
        The imbalance and ‖W‖², keyed ``"lambda1"`` and ``"lambda2"``.
    objective : cvxpy.Minimize
        The least ‖W‖².
    constraints : dict of cvxpy.Constraint
        The finite bounds, and the equalities that the estimand needs.
    """

    def __init__(
        self,
        X: ArrayLike,
        treated: ArrayLike,
        lambda1: float = 0.0,
        lambda2: float = inf,
        *,
        estimand: str = "ATT",
        sample_weight: ArrayLike | None = None,
    ) -> None:
        check_estimand(estimand)
        rows, marks = near_origin(check_matrix(X))[0], np.asarray(as_vector(treated))
        n = rows.shape[0]
        if marks.shape != (n,) or set(np.unique(marks).tolist()) != {0, 1}:
            raise ValueError(f"treated must mark some of the {n} rows, but not all, as True.")
        given = check_sample_weight(sample_weight, n)
        counts = np.ones(n) if given is None else given
        if not counts.all():
            raise ValueError("A program's sample_weight must be positive.")
        self.uniform = uniform = counts / counts.sum()
        self.W = W = cp.Variable(n, nonneg=True, name="W")

        groups = np.array([marks == 1, marks == 0])
        averaging: Array = groups / (groups @ uniform)[:, None]
        m1, m0 = (constant(rows, "X").T @ cp.multiply(each, W) for each in averaging)
        mean = uniform @ rows
        self.gaps = cp.vstack([m1 - mean, m0 - mean] if estimand == "ATE" else [m1 - m0])
        scale = location_and_scale(rows, given)[1]
        self.standardised_gaps = cp.multiply(self.gaps, 1 / scale[None, :])
        self.terms = {
            "lambda1": cp.sum_squares(self.gaps),
            "lambda2": cp.sum_squares(W if given is None else cp.multiply(counts**-0.5, W)),
        }
        self.objective = cp.Minimize(self.terms["lambda2"])

        bounds = {"lambda1": lambda1, "lambda2": lambda2}
        self.constraints: dict[str, cp.Constraint] = {
            name: self.terms[name] <= bound
            for name, bound in bounds.items()
            if check_nonnegative(name, bound) < inf
        }
        if lambda1 == 0:  # as equations, in which dollars and flags are judged alike
            self.constraints["lambda1"] = self.standardised_gaps == 0
        fixed = {"ATT": 0, "ATC": 1}.get(estimand)
        for index, name in enumerate(["treated", "control"]):
            if index == fixed:
                rows_of = np.flatnonzero(groups[index])
                self.constraints[name] = W[rows_of] == uniform[rows_of]
            else:
                self.constraints[name] = averaging[index] @ W == 1
        self._formulas = self._known_formulas(estimand, fixed, counted=given is not None)

    def _known_formulas(self, estimand: str, fixed: int | None, counted: bool) -> dict[str, Any]:
        """Its expressions with their LaTeX. The groups' rows are T and C, and u is ``uniform``."""
        gaps = (
            [r"m_1(W) - \bar x", r"m_0(W) - \bar x"] if estimand == "ATE" else ["m_1(W) - m_0(W)"]
        )
        known = {
            "lambda1": (self.terms["lambda1"], " + ".join(rf"\|{gap}\|^2" for gap in gaps)),
            "lambda2": (self.terms["lambda2"], r"\sum_i W_i^2" + " / s_i" * counted),
            "gaps": (self.standardised_gaps, rf"({', '.join(gaps)}) / \sigma"),
        }
        for index, (name, rows) in enumerate([("treated", "T"), ("control", "C")]):
            share = rf"\sum_{rows} W_i / \sum_{rows} u_i"
            known[name] = self.constraints[name].args[0], f"W_{rows}" if index == fixed else share
            if index == fixed:
                known["uniform"] = self.constraints[name].args[1], f"u_{rows}"
        return known

    def problem(self) -> cp.Problem:
        """The whole program, each constraint labelled with its name. It is DCP."""
        return stated(self.objective, self.constraints, self._formulas)

    def __repr__(self) -> str:
        return f"{type(self).__name__} with n = {self.W.size}\n{self.problem()}"

    def _repr_latex_(self) -> str | None:
        return as_latex(self.problem(), self._formulas)
