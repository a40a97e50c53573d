"""The multipliers that best satisfy the stationarity conditions in W, found by least squares."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import lsq_linear

from ..._common import Array
from ..form import Form, Multipliers

#: An eigenvalue of a normalised Gram matrix below this, times its order, is rounding error.
_RANK = 1e-13
_BLOCK_ROWS = 2**14
#: A weight this close to a bound, relative to a uniform weight, is taken to be on it.
_ON_BOUND = 1e-3
#: The search among equally good multipliers ends when a round gains less than this fraction.
_LEAST_GAIN = 1e-4
_MOST_ROUNDS = 30
#: A linear inequality may take a multiplier if it is slack by less than this fraction.
NEAR_LINEAR = 1e-4


def _spectrum(normals: Array, weights: Array) -> tuple[Array, Array, Array]:
    """The row lengths, and the eigenvalues and vectors of the Gram matrix of the unit rows."""
    gram: Any = 0.0
    for start in range(0, len(weights), _BLOCK_ROWS):
        block = normals[:, start : start + _BLOCK_ROWS]
        gram = gram + (block * weights[start : start + _BLOCK_ROWS]) @ block.T
    size = np.sqrt(gram.diagonal())
    size[size == 0] = 1.0
    values, vectors, _ = lapack.dsyevd(gram / size / size[:, None])
    kept = values > _RANK * len(values)
    return size, values[kept], vectors[:, kept]


def solve_normal_equations(normals: Array, weights: Array, right: Array) -> Array:
    """Solve ``(normals * weights) @ normals.T @ x = right``, whatever its rank."""
    size, values, vectors = _spectrum(normals, weights)
    return vectors @ ((right / size) @ vectors / values) / size


def _fit(gradient: Array, normals: Array, weights: Array, least: Array) -> Array:
    """Minimise ``weights @ (gradient + x @ normals)²`` over ``x >= least``."""
    size, values, vectors = _spectrum(normals, weights)
    target = -(normals @ (weights * gradient) / size) @ vectors / np.sqrt(values)
    found = vectors @ (target / np.sqrt(values)) / size
    if (found >= least).all():
        return found
    length = np.linalg.norm(target) or 1.0
    root, bounds = np.sqrt(values)[:, None] * vectors.T, (least * size / length, np.inf)
    return lsq_linear(root, target / length, bounds, "bvls", tol=1e-15).x * length / size


def fit_multipliers(
    gradient: Array,
    normals: Array,
    signed: Array,
    below: Array,
    above: Array | None,
    enough: float,
    mass: Any = 1.0,
) -> tuple[Array, Array]:
    """The multipliers, and the gradient of the Lagrangian. The ``signed`` ones are not negative.

    ``below`` and ``above`` say how far each weight may fall and rise, in mean weights. The
    gradient must vanish between the bounds, and point inwards on them. Where the first condition
    leaves a choice, the second decides it, unless its error is already ``enough`` or less.
    """
    if not len(normals):
        return np.empty(0), gradient
    slack = below if above is None else np.minimum(below, above)
    least = np.where(signed, 0.0, -np.inf)
    multipliers = _fit(gradient, normals, slack, least)
    gradient = gradient + multipliers @ normals
    if enough == np.inf:
        return multipliers, gradient
    at_lower, at_upper = below < _ON_BOUND * mass, above is not None and above < _ON_BOUND * mass

    def weights_for(gradient: Array) -> Array:
        # A weight that is on both bounds is fixed, and its gradient may be anything.
        outwards = np.where(at_lower, gradient < 0, gradient > 0)
        return slack + mass * ((at_lower ^ at_upper) & outwards)

    inside, error = slack @ gradient**2, weights_for(gradient) @ gradient**2
    for _ in range(_MOST_ROUNDS):
        if error <= max(2 * inside, enough**2 * len(slack)):
            break
        step = _fit(gradient, normals, weights_for(gradient), least - multipliers)
        change, before = step @ normals, error
        for size in 0.5 ** np.arange(20):
            trial = gradient + size * change
            if (value := weights_for(trial) @ trial**2) < error:
                multipliers, gradient, error = multipliers + size * step, trial, value
                break
        if error > (1 - _LEAST_GAIN) * before:
            break
    return multipliers, gradient


def box_multipliers(form: Form, W: Array, gradient: Array) -> Multipliers:
    """A bound on single weights takes up whatever is left of the Lagrangian's gradient there."""
    multipliers = {}
    for each in form.on_single_weights:
        affine, entries = each.affine, each.affine.matrix.tocoo()
        values = np.bincount(entries.row, -gradient[entries.col] / entries.data, len(affine.offset))
        if not each.equality:
            active = affine(W) > -NEAR_LINEAR * form.unit * affine.lengths
            values = np.maximum(values, 0) * active
        gradient = gradient + values @ affine.matrix
        multipliers[each.name] = each.shaped(values)
    return multipliers
