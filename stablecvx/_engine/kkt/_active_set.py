"""The constraints that bind at a point: their normals, and the least-squares problems in those."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import lapack
from scipy.optimize import lsq_linear

from ..._common import Array
from ..form import Form, Multipliers, Point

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


class Room(NamedTuple):
    """How far each weight may fall and rise. The second is None if nothing caps the weights."""

    below: Array
    above: Array | None

    @property
    def either_way(self) -> Array:
        return self.below if self.above is None else np.minimum(self.below, self.above)


class ActiveSet:
    """The conditions of a form that a ``mask`` selects, with their gradients in w as ``normals``.

    The projection, the KKT check and the check of the curvature all work on one of these.
    """

    def __init__(self, form: Form, point: Point, mask: Array) -> None:
        self._form, self.mask = form, mask
        self.normals = form.conditions.normals(point, mask)

    @property
    def is_finite(self) -> bool:
        return math.isfinite(self.normals.sum())

    def keep(self, kept: Array) -> None:
        """Drop the conditions that a second mask does not select."""
        if not kept[self.mask].all():
            self.normals, self.mask = self.normals[kept[self.mask]], self.mask & kept

    def fit(self, gradient: Array, room: Room, enough: float = math.inf) -> tuple[Array, Array]:
        """As `fit_multipliers`, but with a multiplier for every condition of the form."""
        conditions, mass = self._form.conditions, self._form.counts.mass
        multipliers, is_inequality = np.zeros(conditions.count), ~conditions.is_equality[self.mask]
        multipliers[self.mask], gradient = fit_multipliers(
            gradient, self.normals, is_inequality, room, enough, mass
        )
        return multipliers, gradient

    def least_move(self, metric: Array, changes: Array) -> Array:
        """u, where ``metric * u`` is the shortest move that makes these changes to first order.

        The normals need not be independent.
        """
        lengths, values, vectors = _spectrum(self.normals, metric)
        return (vectors @ ((changes / lengths) @ vectors / values) / lengths) @ self.normals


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
    is_inequality: Array,
    room: Room,
    enough: float,
    mass: Any,
) -> tuple[Array, Array]:
    """The multipliers that best meet the KKT conditions, and the Lagrangian's gradient with them.

    That gradient must vanish in the weights that have room, and must point inwards in those that
    are on a bound. Least squares sees to the first. If that leaves a choice of multipliers, the
    second decides it, unless its error is already ``enough`` or less.
    """
    if not len(normals):
        return np.empty(0), gradient
    (below, above), slack = room, room.either_way
    least = np.where(is_inequality, 0.0, -np.inf)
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


def box_multipliers(form: Form, w: Array, gradient: Array) -> Multipliers:
    """A bound on single weights takes up whatever is left of the Lagrangian's gradient there."""
    multipliers = {}
    for each in form.on_single_weights:
        affine, entries = each.affine, each.affine.matrix.tocoo()
        values = np.bincount(entries.row, -gradient[entries.col] / entries.data, len(affine.offset))
        if not each.equality:
            active = affine(w) > -NEAR_LINEAR * affine.lengths
            values = np.maximum(values, 0) * active
        gradient = gradient + values @ affine.matrix
        multipliers[each.name] = each.shaped(values)
    return multipliers
