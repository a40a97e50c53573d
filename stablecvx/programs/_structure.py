"""Marks that say what an expression is, so that a fast solver can recognise it.

A mark is on one expression object. Any edit makes a new object, which has none.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import cvxpy as cp

from ..common import Array, Matrix

_ATTRIBUTE = "stablecvx_structure"


@dataclass(frozen=True, eq=False)
class Covariances:
    """``mask * (XᵀΣ_W X / n − (XᵀW / n)(XᵀW / n)ᵀ)``, where n is ``total``."""

    W: cp.Expression
    X: Matrix
    mask: Array
    total: float


@dataclass(frozen=True, eq=False)
class MeanDifferences:
    """For each j, ``mask[j]`` times X's means inside column j of ``groups`` less outside it."""

    W: cp.Expression
    X: Matrix
    mask: Array
    groups: Matrix


@dataclass(frozen=True, eq=False)
class CodeDifferences:
    """For each j, the mean of ``codes[j]``, of shape (h, n), in ``treated[j]`` less outside it."""

    W: cp.Expression
    codes: Array
    treated: Array


@dataclass(frozen=True, eq=False)
class Predictor:
    """``(X + origin) @ beta + intercept``."""

    X: Matrix
    origin: Array
    beta: cp.Variable
    intercept: cp.Variable | None


def mark(expression: cp.Expression, structure: object) -> cp.Expression:
    setattr(expression, _ATTRIBUTE, structure)
    return expression


def structure_of(expression: cp.Expression) -> Any:
    return getattr(expression, _ATTRIBUTE, None)
