"""Newton's step where the L2 norm alone holds β, on the sphere or by a penalty.

The ridge makes the system well conditioned, whatever the rank of X. So one Cholesky factorisation
serves, on the side of the features or of the rows, whichever are fewer. Without this, a step on
more features than rows needs a singular value decomposition, and takes several times as long.
"""

from __future__ import annotations

import math

import numpy as np
from scipy.linalg import lapack

from ..._common import Array
from ..moments import blas_threads
from ._balls import ON_SPHERE, Ball
from ._expansion import Expansion
from ._model import Metric, safe_cholesky


def step_on_sphere(ball: Ball, expansion: Expansion) -> tuple[Array, float, Metric] | None:
    """The next θ, the multiplier of ‖β‖², and the metric; or None if this does not apply."""
    theta, n_intercepts = expansion.theta, expansion.n_intercepts
    beta, gradient = theta[n_intercepts:], expansion.gradient
    on_sphere = abs(beta @ beta - ball.bound) < ON_SPHERE * ball.bound
    applies = on_sphere and not ball.penalty if ball.bounded else ball.penalty > 0
    if not (applies and expansion.parts):
        return None
    intercept_row, rest, wide = _without_intercept(expansion)
    if not intercept_row.diagonal().all():
        return None
    # The intercept takes the value that is best for β, which changes the slope in β.
    level = gradient[:n_intercepts] / intercept_row.diagonal()
    slope = gradient[n_intercepts:] - level @ intercept_row[:, n_intercepts:]
    ridge = ball.penalty or -float(slope @ beta) / (2 * ball.bound)
    system = rest @ rest.T if wide else rest.copy()
    system.flat[:: len(system) + 1] += 2 * ridge
    with blas_threads(len(system)):
        factor = safe_cholesky(system) if ridge > 0 else None
    if factor is None:
        return None
    right = np.column_stack([-slope - 2 * ridge * beta, beta])
    if wide:  # Woodbury's identity
        step, normal = (right - rest.T @ lapack.dpotrs(factor, rest @ right)[0]).T / (2 * ridge)
    else:
        step, normal = lapack.dpotrs(factor, right)[0].T
    moved = beta + step
    if ball.bounded:
        moved -= normal * (beta @ step) / (beta @ normal)
        moved *= math.sqrt(ball.bound / (moved @ moved))
    intercept = (
        theta[:n_intercepts]
        - (level + intercept_row[:, n_intercepts:] @ (moved - beta)) / intercept_row.diagonal()
    )
    root = rest if wide else factor
    determined = not wide and safe_cholesky(rest) is not None
    metric = Metric(theta, root, np.linalg.norm(root, axis=0), intercept_row, determined)
    return np.concatenate([intercept, moved]), ridge, metric


def _without_intercept(expansion: Expansion) -> tuple[Array, Array, bool]:
    """The intercept's row of the Hessian's factor, the rest, and whether the data are wide.

    The rest is the Hessian in β. For wide data it is the fewer rows whose Gram matrix is that.
    """
    parts, n_intercepts = expansion.parts, expansion.n_intercepts
    wide = (
        sum(int(np.count_nonzero(part.weights)) for part in parts)
        < len(expansion.theta) - n_intercepts
    )
    if wide:
        matrix = np.vstack([x.rows(np.flatnonzero(x.weights)) @ x.centred for x in parts])
        first = matrix[:, :n_intercepts].T @ matrix
    else:
        matrix = np.asarray(sum(x.centred.T @ (x.gram @ x.centred) for x in parts))
        first = matrix[:n_intercepts]
    length = np.sqrt(first.diagonal())[:, None]
    intercept_row = np.divide(first, length, out=np.zeros(first.shape), where=length > 0)
    if wide:
        rest = (
            matrix[:, n_intercepts:]
            - matrix[:, :n_intercepts]
            / np.maximum(length.T, 1e-300)
            @ intercept_row[:, n_intercepts:]
        )
    else:
        rest = (
            matrix[n_intercepts:, n_intercepts:]
            - intercept_row[:, n_intercepts:].T @ intercept_row[:, n_intercepts:]
        )
    intercept_row[:, n_intercepts:] += length * expansion.means
    return intercept_row, rest, wide
