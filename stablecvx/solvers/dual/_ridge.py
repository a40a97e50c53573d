"""The β-step where the L2 norm alone holds β: Newton's method, on the sphere or with the penalty.

The ridge makes each system well conditioned, whatever the rank of X. So one Cholesky factorisation
does for an iteration, on the side of the features or of the rows, whichever are fewer.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import lapack

from ...common import Array
from ...steps import Metric, Point, Task, safe_cholesky
from ..core import Work, with_theta
from ._losses import LossTwin
from ._threads import blas_threads

_MOST_ITERATIONS = 50
#: After a full step that gains less than this fraction, the next would gain about its square.
_SETTLED = 1e-7
#: A β this close to the surface of the ball, relatively, is on it.
_ON_SPHERE = 1e-9


def ridge_newton(task: Task, point: Point, precision: float, work: Work) -> Point | None:
    """The point with the best θ for its weights, or None if this method does not apply."""
    block = task.coefficients
    assert block is not None
    loss, l2, free = block.loss, block.l2, block.free
    theta = np.zeros(block.size) if point.theta is None else point.theta
    on_sphere = abs(theta[free:] @ theta[free:] - l2.bound) < _ON_SPHERE * l2.bound
    applies = on_sphere and not l2.penalty if l2.bounded else l2.penalty > 0
    if not (applies and isinstance(loss, LossTwin)) or block.l1.present or loss.quadratic:
        return None
    point = with_theta(task, point, theta) if point.loss is None else point
    for _ in range(_MOST_ITERATIONS):
        work.iterations += 1
        beta, scale, system = theta[free:], task.scale(point), _System(loss, point.W, theta, free)
        ridge = l2.penalty or -float(system.slope @ beta) / (2 * l2.bound)
        if not ridge > 0 or (solve := system.solver(2 * ridge)) is None:
            return None
        step, normal = solve(np.column_stack([-system.slope - 2 * ridge * beta, beta])).T
        if l2.bounded:
            step = step - normal * (beta @ step) / (beta @ normal)
        for size in 0.5 ** np.arange(30):
            moved = beta + size * step
            moved *= math.sqrt(l2.bound / (moved @ moved)) if l2.bounded else 1.0
            trial = with_theta(task, point, following := system.complete(moved, size))
            if (gained := task.objective(point) - task.objective(trial)) >= -task.noise(point):
                break
        else:
            return None
        point, theta = trial, following
        if size == 1 and gained <= max(_SETTLED, precision) * scale:
            found = {l2.name: ridge * l2.rate} if l2.bounded else {}
            return replace(point, model=system.metric(), multipliers=point.multipliers | found)
    return None


class _System:
    """The loss's gradient and Hessian in β, with any intercept minimised out."""

    def __init__(self, loss: LossTwin, W: Array, theta: Array, free: int) -> None:
        design, (first, second) = loss.design, loss.derivatives(W, theta)
        self._theta, self._free, self._total = theta, free, float(second.sum()) or 1e-300
        #: Whether ``_matrix`` is the weighted rows, which are the fewer, and not the Hessian.
        self._wide = np.count_nonzero(second) < design.p
        sums = design.sums(first)
        if self._wide:
            block = design.block(rows := np.flatnonzero(second))[:-1]
            centre = block @ second[rows] / self._total
        else:
            gram = loss.products.rough_gram(second) * design.n
            centre = gram[-1, :-1] / self._total
        # Without an intercept to take it up, the columns' mean stays in the predictor.
        self._means = loss.scale * centre + loss.mean
        left = np.zeros(design.p) if free else self._means
        if self._wide:
            self._matrix = ((block.T - centre) * loss.scale + left) * np.sqrt(second[rows, None])
        else:
            self._matrix = gram[:-1, :-1] - np.outer(gram[-1, :-1], centre)
            self._matrix *= np.outer(loss.scale, loss.scale)
            if not free:
                self._matrix += self._total * np.outer(left, left)
        self.slope = loss.scale * (sums[:-1] - sums[-1] * centre) + sums[-1] * left
        self._level = -sums[-1] / self._total

    def solver(self, ridge: float) -> Callable[[Array], Array] | None:
        """For the Hessian plus this multiple of the identity; None if that is ill-conditioned."""
        rows = self._matrix
        matrix = rows @ rows.T if self._wide else rows.copy()
        matrix.flat[:: len(matrix) + 1] += ridge
        with blas_threads(len(matrix)):
            if (factor := safe_cholesky(matrix)) is None:
                return None
        self._root = rows if self._wide else factor
        if not self._wide:
            return lambda right: lapack.dpotrs(factor, right)[0]
        return lambda right: (right - rows.T @ lapack.dpotrs(factor, rows @ right)[0]) / ridge

    def complete(self, beta: Array, size: float) -> Array:
        """All of θ, after this fraction of Newton's step."""
        level = size * self._level - self._means @ (beta - self._theta[self._free :])
        return np.concatenate([self._theta[: self._free] + level, beta])

    def metric(self) -> Metric:
        head = math.sqrt(self._total) * np.append(1.0, self._means)[None]
        root, determined = self._root, not self._wide and safe_cholesky(self._matrix) is not None
        head = head if self._free else np.empty((0, len(self._means)))
        return Metric(self._theta, root, np.linalg.norm(root, axis=0), head, determined)
