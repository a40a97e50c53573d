"""Starts that are given, and not searched for."""

from __future__ import annotations

import numpy as np

from ..autodiff import flatten
from ..common import SUM_ERROR, Array
from ..steps import Point, Split
from ._projection import project


def stored_weights(split: Split) -> Array | None:
    return None if split.W.value is None else np.asarray(split.W.value, dtype=float)


def stored_theta(split: Split) -> Array | None:
    """The other variables' values, if they have them and are known to meet their constraints."""
    block = split.coefficients
    if block is None or block.others or any(x.value is None for x in block.variables):
        return None
    theta = flatten(variable.value for variable in block.variables).astype(float)
    beta = theta[block.free :]
    # Coefficients that were on a ball may be just outside it after a change of units.
    sizes = (np.abs(beta).sum(), block.l1.bound), (beta @ beta, block.l2.bound)
    return theta if all(size <= bound * (1 + SUM_ERROR) for size, bound in sizes) else None


def within_constraints(split: Split, W: Array | None) -> Point | None:
    """The weights, moved onto the constraints; None if they are too far from them."""
    if W is None:
        return None
    point = Point(np.clip(W, *split.box))
    if any(np.any(point.W[term.kept_rows(point.W)[0]] <= 0) for _, term in split.non_convex):
        return None
    return project(split, point)
