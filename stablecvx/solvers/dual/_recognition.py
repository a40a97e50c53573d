"""Whether a task's steps are ones that DUAL knows."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.power import Power
from scipy import sparse

from ...programs import CodeDifferences, Covariances, MeanDifferences, structure_of
from ...steps import (
    AffineNorm,
    Coefficients,
    DerivedNorm,
    Dispersion,
    Limit,
    Rows,
    Task,
    quote,
    summands,
)

#: Each equality is another dense row in every pass, so more than this is a job for a sparse solver.
_MOST_EQUALITIES = 50
#: Two totals this close, relatively, are the same number rounded differently.
_SAME_TOTAL = 1e-12


class Unrecognised(Exception):
    """Says what in a step is unknown to DUAL."""


@dataclass(frozen=True)
class Roles:
    """A task's constraints on W, by what DUAL takes them for."""

    balance: Limit | None
    dispersion: list[Limit]
    total: Limit | Rows
    equalities: list[Rows]
    ellipsoid: Limit | None  # a bound on a weighted sum of the squared weights


def roles_of(task: Task) -> Roles:
    if task.coefficients is not None and not task.coefficients.loss.stated.linear:
        raise Unrecognised("the objective is not linear in the weights")
    balance: list[Limit] = []
    dispersion: list[Limit] = []
    equalities: list[Rows] = []
    totals: list[Limit | Rows] = []
    ellipsoid = None
    for limit in task.limits:
        term = limit.term.stated
        if isinstance(term, Dispersion) and limit.bound > 0:
            dispersion.append(limit)
        elif isinstance(term, AffineNorm) and _is_total(task, term.matrix, term.offset):
            totals.append(limit)
        elif isinstance(term, DerivedNorm) and balance_structure(task, term):
            balance.append(limit)
        elif ellipsoid is None and _is_ellipsoid(task, limit):
            ellipsoid = limit
        else:
            raise Unrecognised(f"it does not know the term of {limit.name}")
    for rows in task.rows:
        if not rows.equality or rows.box:
            raise Unrecognised(f"it takes no extra constraints such as {quote(rows.constraint)}")
        (totals if _is_total(task, rows.matrix, rows.offset) else equalities).append(rows)
    for constraint in task.others.values():
        raise Unrecognised(f"it takes no extra constraints such as {quote(constraint)}")
    if sum(len(rows.offset) for rows in equalities) > _MOST_EQUALITIES:
        raise Unrecognised(f"it takes at most {_MOST_EQUALITIES} linear equalities")
    if len(balance) > 1 or sum(limit.bounded for limit in dispersion) > 1 or len(totals) != 1:
        raise Unrecognised(
            "it needs exactly one constraint on the weights' total, and takes at most one each on "
            "their balance and their dispersion"
        )
    return Roles(balance[0] if balance else None, dispersion, totals[0], equalities, ellipsoid)


def _is_ellipsoid(task: Task, limit: Limit) -> bool:
    """DUAL takes one only where the balance term, if there is one, is DGBR's."""
    term, others = limit.term, (each.stated for _, each in task.non_convex)
    if not (isinstance(term, AffineNorm) and limit.bound > 0 and not limit.penalty):
        return False
    marks = (balance_structure(task, each) for each in others if isinstance(each, DerivedNorm))
    return (
        all(found and isinstance(found[1], CodeDifferences) for found in marks)
        and sparse.issparse(term.matrix)
        and (term.matrix != 0).sum(axis=1).max() <= 1
        and not term.offset.any()
    )


def _is_total(task: Task, matrix: Any, offset: Any) -> bool:
    if not isinstance(matrix, np.ndarray) or not (slope := matrix[0, 0]):
        return False
    usual = math.isclose(-offset[0] / slope, task.total, rel_tol=_SAME_TOTAL)
    return usual and bool(np.all(matrix == slope))


def balance_structure(task: Task, term: DerivedNorm) -> tuple[float, Any] | None:
    """A factor and a mark, if the term's residual is that multiple of a marked expression."""
    pieces = summands(term.inner, lambda node: structure_of(node) is not None)
    structure = structure_of(pieces[0][1]) if len(pieces) == 1 and term.order == 2 else None
    # The printed covariance divides by n, so it is a covariance only if the weights add up to n.
    if (
        isinstance(structure, MeanDifferences | CodeDifferences)
        or isinstance(structure, Covariances)
        and math.isclose(task.total, structure.total, rel_tol=_SAME_TOTAL)
    ):
        return (abs(pieces[0][0]), structure) if structure.W is task.W else None
    return None


def loss_atom(block: Coefficients) -> Any:
    """The square or the logistic function of an affine expression that the weights multiply."""
    for constraint in block.others.values():
        raise Unrecognised(f"it takes no extra constraints such as {quote(constraint)}")
    loss = block.loss.stated
    if loss.rows is not None and len(loss.rows) == 1:
        atom: Any = loss.rows[0][1]
        known = isinstance(atom, cp.logistic) or isinstance(atom, Power) and atom.p.value == 2
        if known and atom.args[0].is_affine() and loss.smooth:
            return atom
    raise Unrecognised(f"it knows the squared and the logistic loss, not {quote(loss.expression)}")
