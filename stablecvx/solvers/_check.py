"""Judge an answer to an exported step, by the step's matrices alone."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from .._common import Array, Location
from .._engine import FEASIBILITY, ConeProgram
from ._formats import without_infinite_bounds
from ._reading import read_step

_TINY = 1e-300
#: An optimum may be 0. So an objective counts as at least this share of that at typical entries.
_NEARLY_ZERO = 1e-9


@dataclass(frozen=True)
class Level:
    """The ``accuracy`` that a solver is asked for, and the errors that the check accepts.

    A level with a name asks no more than the check needs. Solvers mean different things by a
    tolerance, so a frozen step that fails the check is solved again with a tenth of it, and only
    the last solve counts. A fit sets the accuracy of each step by its own progress.
    """

    accuracy: float
    violation: float = FEASIBILITY
    optimality: float = 1e-5
    name: str = ""

    def accepts(self, violation: float, error: float) -> bool:
        return bool(violation <= self.violation and error <= self.optimality)


LEVELS = {"low": Level(1e-3, 1e-3, 1e-3, "low"), "high": Level(FEASIBILITY, name="high")}


@dataclass(frozen=True)
class AnswerCheck:
    """The relative errors of an answer to a `ConeProgram`.

    Attributes
    ----------
    objective : float
        At x, with the step's constant.
    primal_residual : float
        The largest violation of a cone, over the size of the terms in that cone's rows.
    dual_residual : float
        The largest entry of ``Px + q + Aᵀy``, over the size of its terms. It is NaN without y.
    gap : float
        How far the objective may be from the optimum, over the objective.
    verified : bool
        Whether the primal residual is within 1e-6 and the other two within 1e-5. At the low level,
        all three must be within 1e-3.
    """

    objective: float
    primal_residual: float
    dual_residual: float
    gap: float
    verified: bool


@np.errstate(all="ignore")
def check_answer(
    step: ConeProgram | Location,
    x: ArrayLike,
    y: ArrayLike | None = None,
    *,
    optimum: float | None = None,
    level: str = "high",
) -> AnswerCheck:
    """Check an answer to a step, without solving it.

    The multipliers prove how near the optimum x is, by weak duality. If your solver gives none,
    give the ``optimum`` instead, which the index of an exported folder has.

    Parameters
    ----------
    step : ConeProgram or path
        The step, or its file.
    x : array
        The answer, with an entry for each column of A.
    y : array, optional
        A multiplier for each row of A, with ``Px + q + Aᵀy = 0``. They are first moved into the
        dual cone, so one of the wrong sign shows as a dual residual.
    optimum : float, optional
        The step's least objective.
    level : {"high", "low"}
        The levels of `stablecvx.studies.compare`.
    """
    if level not in LEVELS:
        raise ValueError(f"level must be 'high' or 'low'; got {level!r}.")
    if y is None and optimum is None:
        raise ValueError("Give the multipliers y or the optimum; without one, x proves nothing.")
    whole = step if isinstance(step, ConeProgram) else read_step(step)
    problem, rows = without_infinite_bounds(whole)
    answer = _vector("x", x, len(problem.q))
    objective, dual_residual, gaps = problem.objective(answer), math.nan, []
    usual = np.abs(answer).mean()
    least = _NEARLY_ZERO * (abs(problem.P).sum() * usual + np.abs(problem.q).sum()) * usual + _TINY
    if optimum is not None:
        gaps.append(abs(objective - optimum) / max(abs(optimum), least))
    if y is not None:
        multipliers = _vector("y", y, len(whole.b))[rows]
        dual_residual, gap = _by_duality(problem, answer, _in_dual_cone(problem, multipliers))
        gaps.append(gap / max(abs(objective), least))
    violation, gap = _violation(problem, answer), float(np.max(gaps))
    error = gap if y is None else float(np.max([gap, dual_residual]))
    verified = LEVELS[level].accepts(violation, error)
    return AnswerCheck(objective, violation, dual_residual, gap, verified)


def _vector(name: str, given: ArrayLike, size: int) -> Array:
    """Many languages give a vector as one column."""
    try:
        vector = np.asarray(given, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a vector of {size} numbers.") from None
    if vector.shape not in ((size,), (size, 1), (1, size)):
        raise ValueError(f"{name} must have {size} entries; it has the shape {vector.shape}.")
    return vector.ravel()


def _violation(problem: ConeProgram, x: Array) -> float:
    # All the terms of a row such as `x >= 0` may be 0, so no entry counts as below the mean one.
    sizes = np.abs(problem.b) + abs(problem.A) @ np.maximum(np.abs(x), np.abs(x).mean())
    starts = np.cumsum(problem.cone_sizes()) - problem.cone_sizes()
    of_cones = np.maximum(np.maximum.reduceat(sizes, starts), _TINY)
    return float(np.max(problem.violations(x) / of_cones, initial=0.0))


def _in_dual_cone(problem: ConeProgram, y: Array) -> Array:
    y = y.copy()
    _, nonneg, *cones, rest = problem.parts(y)  # these are views
    np.maximum(nonneg, 0, out=nonneg)
    for cone in cones:
        cone[0] = np.maximum(cone[0], np.linalg.norm(cone[1:]))
    # The dual of the exponential cone has u < 0 and −u exp(v / u − 1) <= w. Raising v or w meets
    # that, and the smaller change is taken.
    u, v, w = rest.reshape(-1, 3).T
    u[:], w[:] = np.minimum(u, -_TINY), np.maximum(w, _TINY)
    rise_v = np.maximum(u * (1 + np.log(w) - np.log(-u)) - v, 0)
    rise_w = np.maximum(-u * np.exp(v / u - 1) - w, 0)
    v += np.where(rise_v < rise_w, rise_v, 0)
    w += np.where(rise_v < rise_w, 0, rise_w)
    return y


def _by_duality(problem: ConeProgram, x: Array, y: Array) -> tuple[float, float]:
    """The relative dual residual, and the duality gap with what that residual could add to it."""
    gradient = problem.P @ x + problem.q
    residual = np.abs(gradient + problem.A.T @ y)
    sizes = abs(problem.P) @ np.abs(x) + np.abs(problem.q) + abs(problem.A.T) @ np.abs(y)
    # At a perfect fit the gradient and the multipliers all vanish, and only P has a size.
    least = math.sqrt(_NEARLY_ZERO) * abs(problem.P).sum() / len(x) * np.abs(x).mean()
    relative = residual / np.maximum(sizes, max(sizes.mean(), least, _TINY))
    return float(relative.max()), float(abs(gradient @ x + problem.b @ y) + residual @ np.abs(x))
