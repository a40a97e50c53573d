"""Each smooth constraint on W in one form: some values that are 0, or that are not above 0.

The projection and the KKT conditions work on this form, so neither needs to know what kind of
constraint it came from.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from ..common import Array, check_memory, dense
from ..terms import AffineNorm, SquaredNorm
from ._split import Limit, LinearConstraint, Point, Split

#: An error in the weights' total reaches every other term, so it is held this much more tightly.
_TOTAL = 1e-2
#: A bound is not resolved more finely than a residual of this fraction of its natural size allows.
_SMALL_RESIDUAL = 1e-3
_BYTES_PER_ENTRY = 32  # of the normals, with the copies that are made of them


@dataclass(frozen=True)
class Conditions:
    """``values == 0`` if this is an ``equality``, and else ``values <= 0``.

    Slack is relative to ``size``, and an error to ``resolution``. ``normals`` gives the gradients of
    the values that a mask selects. A multiplier of a value, times ``rate``, is the constraint's.
    """

    source: Limit | LinearConstraint
    values: Array
    equality: bool
    normals: Callable[[Array], Array]
    size: Any
    resolution: Any
    rate: float = 1.0


def conditions_at(split: Split, point: Point) -> list[Conditions]:
    """Bounds on single weights are left out, and so are constraints that have a kink."""
    limits = [x for x in split.limits if x.bounded and x.has_normals]
    linear = [x for x in split.linear if not x.affine.entrywise]
    return [*(_of_limit(x, point) for x in limits), *(_of_linear(split, x, point) for x in linear)]


def normals_of(active: Sequence[tuple[Conditions, Array]], n: int) -> Array:
    """The gradients of the values that each mask selects, as the rows of one matrix."""
    ends = [0, *accumulate(np.count_nonzero(mask) for _, mask in active)]
    subject = f"{ends[-1]:,} constraints on {n:,} weights are active, and each needs its gradient"
    check_memory(_BYTES_PER_ENTRY * ends[-1] * n, subject, "Bound their norm by a positive number.")
    normals = np.empty((ends[-1], n))
    for (each, mask), start, end in zip(active, ends, ends[1:]):
        normals[start:end] = each.normals(mask)
    return normals


def _of_linear(split: Split, constraint: LinearConstraint, point: Point) -> Conditions:
    affine, size = constraint.affine, constraint.affine.lengths * split.unit

    def normals(mask: Array) -> Array:
        return dense(affine.matrix if mask.all() else affine.matrix[mask])

    return Conditions(constraint, affine(point.W), constraint.equality, normals, size, size)


def _of_limit(limit: Limit, point: Point) -> Conditions:
    term, moments, size = limit.term, point.moments(limit.term), limit.size(point)
    resolution = size
    if isinstance(term, SquaredNorm):
        is_scalar = isinstance(term, AffineNorm) and len(moments) == 1
        if limit.equality or is_scalar or term.order == math.inf:
            return _of_entries(limit, term, moments, _TOTAL if is_scalar else 1.0)
        resolution = max(size, _SMALL_RESIDUAL * math.sqrt(size) * term.natural_size)
    values = np.array([point.value(term) - limit.bound])
    return Conditions(
        limit, values, False, lambda _: term.gradient(moments)[None], size, resolution
    )


def _of_entries(limit: Limit, term: SquaredNorm, moments: Array, tightness: float) -> Conditions:
    """A bound that holds each entry of the residual on its own."""
    residual, resolution = term.residual(moments), tightness * term.natural_size
    if limit.equality:
        return Conditions(
            limit, residual, True, lambda mask: term.jacobian(moments, mask), 1.0, resolution
        )
    radius = math.sqrt(limit.bound)

    def normals(mask: Array) -> Array:
        return np.sign(residual[mask])[:, None] * term.jacobian(moments, mask)

    if term.order == math.inf:
        resolution = max(radius, _SMALL_RESIDUAL * resolution)
    values = np.abs(residual) - radius
    return Conditions(limit, values, False, normals, radius / 2, resolution, 1 / (2 * radius))
