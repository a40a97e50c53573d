"""A convex step as plain matrices, and the CVXPY interface through which a function solves one."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._common import Array
from ..boundary import SOC, ConicInterface, CvxpySolution, ExpCone, NonNeg, ZeroCone, cvxpy_settings

#: The cones of each kind of problem that a function may take.
CONES = {
    "qp": [ZeroCone, NonNeg],
    "socp": [ZeroCone, NonNeg, SOC],
    "conic": [ZeroCone, NonNeg, SOC, ExpCone],
}
_STATUSES = (*cvxpy_settings.SOLUTION_PRESENT, *cvxpy_settings.INF_OR_UNB, cp.SOLVER_ERROR)


@dataclass(frozen=True, eq=False)
class ConeProgram:
    """Minimise ``½ xᵀPx + qᵀx + constant`` subject to ``Ax + s = b``, with s in a product of cones.

    Attributes
    ----------
    P, A : scipy.sparse.csc_array
        P is symmetric and positive semidefinite, and has both its triangles.
    q, b : ndarray
        The objective's linear part, and the right-hand side.
    constant : float
        What must be added for the optimum to be the step's.
    zero, nonneg : int
        The first ``zero`` entries of s are 0, and the next ``nonneg`` are not negative.
    soc : tuple of int
        The sizes of the second-order cones that follow. Each is (t, v) with ‖v‖ ≤ t.
    exp : int
        The number of exponential cones that come last. Each is (u, v, w) with v exp(u / v) ≤ w.
    """

    P: sparse.csc_array
    q: Array
    constant: float
    A: sparse.csc_array
    b: Array
    zero: int
    nonneg: int
    soc: tuple[int, ...] = ()
    exp: int = 0

    def objective(self, x: Array) -> float:
        """The objective at x, with its constant."""
        return float(x @ (self.P @ x) / 2 + self.q @ x + self.constant)

    def residuals(self, x: Array, y: Array | None = None) -> tuple[float, float]:
        """For x and y: the largest violation of a cone, and ``‖Px + q + Aᵀy‖∞`` or NaN."""
        dual = math.nan if y is None else np.abs(self.P @ x + self.q + self.A.T @ y).max()
        return float(self.violations(x).max(initial=0.0)), float(dual)

    def violations(self, x: Array) -> Array:
        """For x, how far outside each cone it is. Each linear row counts as a cone."""
        zero, nonneg, *cones, rest = self.parts(self.b - self.A @ x)
        u, v, w = rest.reshape(-1, 3).T
        with np.errstate(all="ignore"):
            # This cone is steep, so the shortest of three ways into it is taken: raising w,
            # lowering u, or going to its face at v = 0.
            along = np.where(v > 0, np.fmin(v * np.exp(u / v) - w, u - v * np.log(w / v)), np.inf)
            exponential = np.minimum(along, np.max([u, np.abs(v), -w], axis=0))
        outside = [np.linalg.norm(cone[1:]) - cone[0] for cone in cones]
        return np.concatenate([np.abs(zero), -nonneg, outside, exponential])

    def parts(self, rows: Array) -> list[Array]:
        """Views of a vector's ``rows``: the zero, the non-negative, each SOC's, and the rest."""
        return np.split(rows, np.cumsum([self.zero, self.nonneg, *self.soc]))

    def cone_sizes(self) -> Array:
        """The number of rows in each cone."""
        return np.array([1] * (self.zero + self.nonneg) + [*self.soc] + [3] * self.exp, dtype=int)


@dataclass(frozen=True, eq=False)
class Answer:
    """What a registered function returns for a `ConeProgram`.

    Attributes
    ----------
    x : ndarray or None
        The minimiser; None if the status says that there is none.
    y : ndarray, optional
        The multipliers of the rows, with ``Px + q + Aᵀy = 0``. A QP solver must give them.
    status : str
        One of CVXPY's, such as ``"optimal"``, ``"user_limit"`` or ``"infeasible"``.
    iterations : int
        The solver's own count, for the records.
    state : object, optional
        Anything that would help the next solve, which gets this answer as its ``start``.
    """

    x: Array | None
    y: Array | None = None
    status: str = cp.OPTIMAL
    iterations: int = 0
    state: Any = None


#: Called as ``function(problem, accuracy, start, **options)``.
StepFunction = Callable[..., Answer]


class MatrixInterface(ConicInterface):
    """Its raw result is a dictionary that CVXPY can read, with the ``residuals`` as well."""

    EXP_CONE_ORDER = [0, 1, 2]

    def __init__(self, name: str, takes: str, function: StepFunction | None = None) -> None:
        super().__init__()
        self._name, self._takes, self._function = name, takes, function
        self.SUPPORTED_CONSTRAINTS = CONES[takes]

    def name(self) -> str:
        return self._name

    def import_solver(self) -> None:
        """There is nothing to import."""

    def cite(self, data: Any) -> str:
        return ""

    def supports_quad_obj(self) -> bool:
        return True

    def apply(self, problem: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        data, inverse = super().apply(problem)
        q, cones = np.asarray(data[cvxpy_settings.C], dtype=float), data[self.DIMS]
        data["matrices"] = ConeProgram(
            sparse.csc_array(data.get(cvxpy_settings.P, (len(q), len(q)))),
            q,
            float(inverse[cvxpy_settings.OFFSET]),
            sparse.csc_array(data[cvxpy_settings.A]),
            np.asarray(data[cvxpy_settings.B], dtype=float),
            *(int(cones.zero), int(cones.nonneg), tuple(map(int, cones.soc)), int(cones.exp)),
        )
        return data, inverse

    def solve_via_data(
        self, data: Any, warm_start: bool, verbose: bool, solver_opts: Any, solver_cache: Any = None
    ) -> dict[str, Any]:
        assert self._function is not None
        problem, options = data["matrices"], dict(solver_opts)
        cache = {} if solver_cache is None else solver_cache
        start = cache.get(self._name) if warm_start else None
        answer = self._checked(
            problem, self._function(problem, options.pop("accuracy"), start, **options)
        )
        if answer.status not in cvxpy_settings.SOLUTION_PRESENT:
            return {"status": answer.status, "answer": answer}
        assert answer.x is not None
        if answer.status == cp.OPTIMAL:
            cache[self._name] = answer
        residuals = problem.residuals(answer.x, answer.y)
        return raw_result(problem, answer) | {"residuals": residuals}

    def _checked(self, problem: ConeProgram, answer: Answer) -> Answer:
        if not isinstance(answer, Answer):
            raise ValueError(f"{self._name} returned a {type(answer).__name__}, not an Answer.")
        if answer.status not in _STATUSES:
            raise ValueError(
                f"{self._name} returned the status {answer.status!r}; use one of "
                f"{', '.join(_STATUSES)}."
            )
        if answer.status not in cvxpy_settings.SOLUTION_PRESENT:
            return answer
        vectors: dict[str, Any] = {"x": (answer.x, len(problem.q))}
        if answer.y is not None or self._takes == "qp":
            vectors["y"] = answer.y, len(problem.b)
        for name, (vector, size) in vectors.items():
            if np.shape(vector) != (size,):
                found = "none" if vector is None else f"the shape {np.shape(vector)}"
                raise ValueError(
                    f"{self._name} must return {name} with {size} entries; it returned {found}."
                )
        given: dict[str, Any] = {k: np.asarray(v, dtype=float) for k, (v, _) in vectors.items()}
        return replace(answer, **given)

    def invert(self, solution: dict[str, Any], inverse_data: Any) -> CvxpySolution:
        found = super().invert(solution, inverse_data)
        found.attr[cvxpy_settings.NUM_ITERS] = solution["answer"].iterations
        return found


def raw_result(problem: ConeProgram, answer: Answer) -> dict[str, Any]:
    assert answer.x is not None
    y = np.full(len(problem.b), np.nan) if answer.y is None else answer.y
    return {
        "status": answer.status,
        "value": problem.objective(answer.x) - problem.constant,
        "primal": answer.x,
        "eq_dual": y[: problem.zero],
        "ineq_dual": y[problem.zero :],
        "answer": answer,
    }
