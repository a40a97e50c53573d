"""Read a CVXPY problem as a task, or say why it is outside the family.

The objective is convex in W with the other variables fixed, and convex in those with W fixed. Each
constraint is on one block. It is DCP, or it bounds the norm of a smooth function of W.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality, Inequality
from scipy import sparse

from ..common import Array
from ..errors import InfeasibleBoundsError
from ._counts import Counts
from ._loss import DerivedLoss
from ._norms import Norm, as_norm
from ._printing import quote
from ._residual import DerivedNorm
from ._tape import Tape
from ._task import Ball, Coefficients, Limit, Rows, Task
from ._terms import AffineNorm, ConvexTerm, Dispersion, Term, affine_map, first_kink
from ._trees import Node, add_up, scalar_value, substitute, summands, variable_ids

Pieces = list[tuple[float, Node]]

_NOT_CONTINUOUS = ("boolean", "integer", "complex", "imag", "hermitian")
_ROUNDING = 1e-14


class Reader:
    """Reads problems in one variable W. A term that it has met before is not derived again.

    ``unit`` is the mean of uniform weights; by default the constraints say what it is. ``counts``
    says how many rows share each weight.
    """

    def __init__(
        self, W: cp.Variable, unit: float | None = None, counts: Array | None = None
    ) -> None:
        if not isinstance(W, cp.Variable) or W.ndim != 1 or W.size < 2:
            found = quote(W) + f" of shape {W.shape}" if isinstance(W, cp.Expression) else repr(W)
            raise ValueError(f"The weights must be a CVXPY Variable of shape (n,); got {found}.")
        self.W, self._unit, self._counts = W, unit, Counts(W.size, counts)
        self._terms: dict[object, tuple[Pieces, Term, bool]] = {}
        self._losses: dict[object, tuple[DerivedLoss, bool]] = {}

    def read(
        self,
        objective: cp.Minimize | cp.Maximize,
        constraints: Mapping[str, cp.Constraint],
        names: Mapping[int, str] | None = None,
    ) -> Task:
        """``names`` names the objective's penalties, keyed by the ``id`` of their expressions."""
        W, names = self.W, names or {}
        everything = [objective, *constraints.values()]
        variables = list({x.id: x for node in everything for x in node.variables()}.values())
        _check_variables(W, variables)
        constraints = {**constraints, **_domains(W, variables)}
        on_weights, on_theta = self._sort({k: _frozen(c) for k, c in constraints.items()})
        rows = [found for pair in on_weights.items() if (found := self._rows(*pair))]
        if self._unit is None:
            self._unit = self._find_unit(rows, on_weights)
        for each in rows:
            del on_weights[each.name]
        limits = [limit for pair in on_weights.items() if (limit := self._limit(*pair))]
        for limit in limits:
            del on_weights[limit.name]

        sign = -1.0 if isinstance(objective, cp.Maximize) else 1.0
        pieces = summands(_frozen(objective.expr), lambda node: id(node) in names, sign)
        constant = sum(f * node.value.item() for f, node in pieces if not variable_ids(node))
        in_loss = [piece for piece in pieces if variable_ids(piece[1]) - {W.id}]
        for index, (factor, node) in enumerate(pieces):
            if factor and variable_ids(node) == {W.id}:
                limits.append(self._penalty(names.get(id(node), f"penalty{index}"), factor, node))
        others = [variable for variable in variables if variable is not W]
        block = self._coefficients(others, in_loss, on_theta, sign) if others else None
        bounded = tuple(limit for limit in limits if limit.bounded or limit.penalty)
        parts = bounded, tuple(rows), on_weights, block, constraints, constant
        task = Task(W, self._unit, self._counts, *parts)
        if not (W.is_nonneg() or _keeps_nonnegative(task)):
            raise ValueError(
                f"The weights {quote(W)} may be negative. Declare them with nonneg=True, or add "
                "the constraint that they are at least 0."
            )
        return task

    def _sort(self, constraints: Mapping[str, Node]) -> tuple[dict[str, Node], dict[str, Node]]:
        on_weights, on_theta = {}, {}
        for name, constraint in constraints.items():
            ids = variable_ids(constraint)
            if not ids:
                if not constraint.value():
                    raise InfeasibleBoundsError(f"{name}, {quote(constraint)}, is false.", {})
            elif ids == {self.W.id}:
                on_weights[name] = constraint
            elif self.W.id in ids:
                raise ValueError(
                    f"The constraint {quote(constraint)} couples the weights with the other "
                    "variables. Each constraint must be on W alone or on beta alone."
                )
            elif constraint.is_dcp():
                on_theta[name] = constraint
            else:
                raise ValueError(
                    f"The constraint {quote(constraint)} is not convex by the DCP rules."
                )
        return on_weights, on_theta

    def _rows(self, name: str, constraint: Node) -> Rows | None:
        if not (isinstance(constraint, Inequality | Equality) and constraint.expr.is_affine()):
            return None
        matrix, offset = affine_map(constraint.expr, self.W)
        if not sparse.issparse(matrix) and np.count_nonzero(matrix) == 1:
            matrix = sparse.csr_array(matrix)
        return Rows(name, constraint, matrix, offset, isinstance(constraint, Equality))

    def _find_unit(self, rows: Sequence[Rows], constraints: Mapping[str, Node]) -> float:
        """The level at which equal weights meet the constraint on their total, or else 1."""
        maps = [(each.matrix, each.offset) for each in sorted(rows, key=lambda r: not r.equality)]
        for constraint in constraints.values():
            norm = as_norm(_left_side(constraint)[0]) if _is_scalar_bound(constraint) else None
            if norm is not None and norm.inner.size == 1 and norm.inner.is_affine():
                maps.insert(0, affine_map(norm.inner, self.W))
        for matrix, offset in maps:
            if len(offset) == 1 and not sparse.issparse(matrix) and matrix.any():
                level = -offset[0] / matrix.sum()
                if np.all(matrix == matrix[0, 0]) and level > 0:
                    return 1.0 if math.isclose(level, 1) else float(level)
        return 1.0

    def _limit(self, name: str, constraint: Node) -> Limit | None:
        if _is_scalar_bound(constraint):
            pieces, bound = _left_side(constraint)
            if (found := self._term(pieces)) is not None:
                term, rooted = found
                if bound < 0 and not isinstance(term, ConvexTerm):
                    message = (
                        f"No weights meet {name}, {quote(constraint)}: a norm is never negative."
                    )
                    raise InfeasibleBoundsError(message, {})
                return Limit(name, term, bound**2 if rooted else bound, rooted=rooted)
        if not constraint.is_dcp():
            raise ValueError(
                f"The constraint {quote(constraint)} is not convex by the DCP rules, and is not an "
                "upper bound on the sum_squares or the norm of a smooth function of the weights."
            )
        return None

    def _penalty(self, name: str, factor: float, node: Node) -> Limit:
        found = self._term([(math.copysign(1.0, factor), node)], penalty=True)
        if found is None:
            raise ValueError(
                f"The objective's term {quote(node)} is not "
                f"{'convex' if factor > 0 else 'concave'} in the weights by the DCP rules, and is "
                "not a penalty on the sum_squares of a smooth function of them."
            )
        return Limit(name, found[0], penalty=abs(factor))

    def term(self, expression: Node) -> Term | None:
        """The term that a bound on this expression of W would have."""
        found = self._term(summands(expression))
        return found[0] if found and not found[1] else None

    def _term(self, pieces: Pieces, penalty: bool = False) -> tuple[Term, bool] | None:
        """The term, and whether the pieces add up to its square root."""
        pieces = [piece for f, node in pieces for piece in summands(node, factor=f)]
        key = (penalty, *((factor, id(node)) for factor, node in pieces))
        if key not in self._terms:
            W, unit, norm = self.W, self._unit or 1.0, as_norm(pieces)
            if norm is not None and penalty and (norm.rooted or norm.order != 2):
                norm = None
            term: Term
            if norm is not None and norm.order == 2 and (size := self._dispersion(norm.vector)):
                term = Dispersion(W, norm.factor * size, unit, self._counts)
            elif norm is not None and norm.order == 2 and norm.inner.is_affine():
                term = AffineNorm(norm.inner, W, unit)
            elif (expression := add_up(pieces)).is_convex():
                smooth, norm = first_kink(expression, [W]) is None, None
                term = ConvexTerm(expression, Tape(expression, [W]), smooth=smooth)
            elif norm is None:
                return None
            elif (kink := first_kink(norm.inner, [W])) is not None:
                raise ValueError(
                    f"{quote(kink)} is not smooth, so the norm of {quote(norm.inner)} cannot be "
                    "linearised; nor is that norm convex by the DCP rules."
                )
            else:
                term = DerivedNorm(norm.inner, W, unit, self._counts, norm.order)
            self._terms[key] = pieces, term, norm is not None and norm.rooted
        return self._terms[key][1:]

    def _dispersion(self, vector: Node) -> float | None:
        """c, if the vector's squared norm is ``c * Σ W² / mass``."""
        if self._counts.values is None:
            return 1.0 if vector is self.W else None
        if not (isinstance(vector, cp.multiply) and vector.args[1] is self.W):
            return None
        if variable_ids(vector.args[0]):
            return None
        sizes = self._counts.times(vector.args[0].value ** 2)
        return float(sizes[0]) if np.ptp(sizes) <= _ROUNDING * sizes[0] else None

    def _coefficients(
        self,
        variables: list[cp.Variable],
        pieces: Pieces,
        constraints: dict[str, Node],
        sign: float,
    ) -> Coefficients:
        penalised = [node for _, node in pieces if self.W.id not in variable_ids(node)]
        held = set().union(*map(variable_ids, [*constraints.values(), *penalised]))
        intercept = [x for x in variables if not x.shape and x.id not in held][:1]
        rest = [x for x in variables if not any(x is free for free in intercept)]
        beta = rest[0] if len(rest) == 1 else None
        balls: dict[float, Ball] = {1: Ball(), 2: Ball()}
        others, in_loss = {}, []
        for name, constraint in constraints.items():
            left, bound = _left_side(constraint) if _is_scalar_bound(constraint) else ([], 0.0)
            norm = as_norm(left)
            if norm is None or not _is_ball(norm, beta) or bound < 0 or balls[norm.order].bounded:
                others[name] = constraint
            else:
                balls[norm.order] = _ball(name, norm, bound)
        for factor, node in pieces:
            norm = as_norm(summands(node, factor=factor))
            if norm is not None and _is_ball(norm, beta) and norm.rooted == (norm.order == 1):
                ball = balls[norm.order]
                penalty = ball.penalty + norm.factor ** (norm.order / 2)
                balls[norm.order] = replace(ball, penalty=penalty)
            elif factor:
                in_loss.append((factor, node))
        ordered = (*intercept, *rest)
        loss, nonnegative = self._loss(in_loss, ordered, len(intercept), sign)
        held_by = balls[1], balls[2], constraints, others
        free, unit = len(intercept), self._unit or 1.0
        return Coefficients(ordered, free, loss, nonnegative, unit, self._counts, *held_by)

    def _loss(
        self, pieces: Pieces, variables: Sequence[cp.Variable], free: int, sign: float
    ) -> tuple[DerivedLoss, bool]:
        """The loss, and whether it is never negative."""
        key = (*((factor, id(node)) for factor, node in pieces), *(x.id for x in variables))
        if key not in self._losses:
            loss = DerivedLoss(add_up(pieces), self.W, variables, free)
            in_theta = loss.with_weights_fixed()[0]
            if not in_theta.is_convex() or not (
                loss.rows is not None or loss.with_theta_fixed()[0].is_convex()
            ):
                block = "the weights" if in_theta.is_convex() else "the other variables"
                fixed = "the other variables" if in_theta.is_convex() else "the weights"
                stated = add_up([(sign * factor, node) for factor, node in pieces])
                raise ValueError(
                    f"The objective {quote(stated)} is not {'convex' if sign > 0 else 'concave'} "
                    f"in {block} by the DCP rules, even with {fixed} fixed."
                    + " A maximisation needs a concave objective."
                    * (sign < 0)
                )
            self._losses[key] = loss, in_theta.is_nonneg()
        return self._losses[key]


def _check_variables(W: cp.Variable, variables: Sequence[cp.Variable]) -> None:
    if not any(variable is W for variable in variables):
        listed = ", ".join(map(quote, variables)) or "none"
        raise ValueError(
            f"The weights {quote(W)} are not in the problem; its variables are {listed}."
        )
    for variable in variables:
        if kind := next((name for name in _NOT_CONTINUOUS if variable.attributes[name]), None):
            raise ValueError(
                f"The variable {quote(variable)} is {kind}; it must be real and continuous."
            )


def _domains(W: cp.Variable, variables: Sequence[cp.Variable]) -> dict[str, cp.Constraint]:
    """The constraints that the variables' attributes stand for, but for ``W >= 0``."""
    return {
        f"{variable.name()} domain{index}": constraint
        for variable in variables
        if variable is not W or variable.attributes["bounds"] is not None
        for index, constraint in enumerate(variable.domain)
    }


def _frozen(root: Node) -> Node:
    """The same tree, with the user's parameters at their present values."""

    def constant(node: Node) -> Node | None:
        if not isinstance(node, cp.Parameter):
            return None
        if node.value is None:
            raise ValueError(f"The parameter {quote(node)} has no value.")
        return cp.Constant(node.value, name=node.name())

    return substitute(root, constant) if root.parameters() else root


def _keeps_nonnegative(task: Task) -> bool:
    covered = np.zeros(task.n, dtype=bool)
    for rows in filter(lambda rows: rows.box, task.rows):
        slopes = rows.matrix.data
        covered[rows.matrix.indices[(slopes < 0) & (rows.offset >= 0)]] = True
    return bool(covered.all())


def _is_scalar_bound(constraint: Node) -> bool:
    return isinstance(constraint, Inequality) and constraint.size == 1


def _left_side(constraint: Node) -> tuple[Pieces, float]:
    """A scalar inequality, with its variables on the left and one number on the right."""
    pieces = [*summands(constraint.args[0]), *summands(constraint.args[1], factor=-1.0)]
    numbers = [(factor, scalar_value(node)) for factor, node in pieces]
    bound = -sum(factor * number for factor, number in numbers if number is not None)
    return [piece for piece in pieces if variable_ids(piece[1])], bound + 0.0


def _is_ball(norm: Norm, beta: cp.Variable | None) -> bool:
    return norm.vector is beta and (norm.order == 2 or (norm.order == 1 and norm.rooted))


def _ball(name: str, norm: Norm, bound: float) -> Ball:
    if norm.order == 1 or not norm.rooted:
        rate = norm.factor ** (-norm.order / 2)
        return Ball(name, bound * rate, rate=rate)
    return Ball(name, bound**2 / norm.factor, rate=2 * bound / norm.factor)
