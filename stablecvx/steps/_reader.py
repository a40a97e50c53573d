"""Read a CVXPY problem as a split, or say why it is outside the family.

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

from ..autodiff import (
    Node,
    Tape,
    add_up,
    first_kink,
    quote,
    scalar_value,
    substitute,
    summands,
    variable_ids,
)
from ..common import SUM_ERROR, Array
from ..errors import InfeasibleBoundsError
from ..moments import Passes
from ..terms import (
    Affine,
    AffineNorm,
    ConvexTerm,
    Counts,
    Dispersion,
    StatedNorm,
    Term,
    balance_term,
)
from ._coefficients import CoefficientReader
from ._norms import Pieces, as_norm, is_scalar_bound, left_side
from ._split import Limit, LinearConstraint, Split, unused_name

_NOT_CONTINUOUS = ("boolean", "integer", "complex", "imag", "hermitian")


def name_constraints(constraints: Sequence[cp.Constraint]) -> dict[str, cp.Constraint]:
    """Each under its label, or under its position if it has none or that label is taken."""
    named: dict[str, cp.Constraint] = {}
    for index, constraint in enumerate(constraints):
        own = constraint.label and constraint.label not in named
        named[constraint.label if own else unused_name(f"constraint{index}", named)] = constraint
    return named


def read_problem(problem: cp.Problem, W: cp.Variable, reader: Reader | None = None) -> Split:
    if not isinstance(problem, cp.Problem):
        raise ValueError(f"problem must be a cvxpy.Problem; got a {type(problem).__name__}.")
    split = (reader or Reader(W)).read(problem.objective, name_constraints(problem.constraints))
    return replace(split, problem=problem)


class Reader:
    """Reads problems in one variable W. What it has met before is not derived again.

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
        self.has_read, self._fixed_total, self._passes = False, False, Passes()
        self._coefficients = CoefficientReader(W, self._counts, self._passes)
        self._terms: dict[object, tuple[Pieces, Term, bool]] = {}
        self._affine: dict[int, tuple[Node, Affine]] = {}

    def read(
        self, objective: cp.Minimize | cp.Maximize, constraints: Mapping[str, cp.Constraint]
    ) -> Split:
        W, everything = self.W, [objective, *constraints.values()]
        variables = list({x.id: x for node in everything for x in node.variables()}.values())
        _check_variables(W, variables)
        constraints = _with_domains(constraints, W, variables)
        others, on_theta = self._sort({k: _frozen(c) for k, c in constraints.items()})
        linear = [found for pair in others.items() if (found := self._linear(*pair))]
        for each in linear:
            del others[each.name]
        unit, self.has_read = self._read_total(linear, others), True
        limits = [limit for pair in others.items() if (limit := self._limit(*pair))]
        for limit in limits:
            del others[limit.name]

        sign = -1.0 if isinstance(objective, cp.Maximize) else 1.0
        pieces = summands(_frozen(objective.expr), sign)
        constant = sum(f * node.value.item() for f, node in pieces if not variable_ids(node))
        on_weights = [(f, node) for f, node in pieces if f and variable_ids(node) == {W.id}]
        for index, group in enumerate(_penalty_groups(on_weights)):
            limits.append(self._penalty(unused_name(f"penalty{index}", constraints), group))
        block = None
        if rest := [variable for variable in variables if variable is not W]:
            in_loss = [piece for piece in pieces if variable_ids(piece[1]) - {W.id}]
            block = self._coefficients.read(rest, in_loss, on_theta, sign, unit)
        held = tuple(limit for limit in limits if limit.bounded or limit.penalty)
        parts = held, tuple(linear), others, block, constraints, constant
        split = Split(W, unit, self._counts, *parts)
        if not (W.is_nonneg() or _keeps_nonnegative(split)):
            raise ValueError(
                f"The weights {quote(W)} may be negative. Declare them with nonneg=True, or add "
                "the constraint that they are at least 0."
            )
        return split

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

    def _as_affine(self, expression: Node) -> Affine:
        if id(expression) not in self._affine:
            self._affine[id(expression)] = expression, Affine(expression, self.W)
        return self._affine[id(expression)][1]

    def _linear(self, name: str, constraint: Node) -> LinearConstraint | None:
        if not (isinstance(constraint, Inequality | Equality) and constraint.expr.is_affine()):
            return None
        affine = self._as_affine(constraint.expr)
        return LinearConstraint(name, constraint, affine, isinstance(constraint, Equality))

    def _read_total(self, linear: Sequence[LinearConstraint], others: Mapping[str, Node]) -> float:
        """The mean of uniform weights. This also notes whether their total is fixed.

        That mean is the level at which equal weights meet the constraint on their total. Failing
        that, it is the level that meets one on a group's total, or else it is 1.
        """
        rows = [(each.affine, each.equality) for each in linear]
        for constraint in filter(is_scalar_bound, others.values()):
            pieces, bound = left_side(constraint)
            norm = as_norm(pieces)
            if norm is not None and norm.vector.size == 1 and norm.vector.is_affine():
                rows.insert(0, (self._as_affine(norm.vector), bound == 0))
        rows = [(row, equal) for row, equal in rows if row.level and (equal or row.is_total)]
        rows.sort(key=lambda pair: (not pair[0].is_total, not pair[1]))
        level = (rows[0][0].level if rows else None) or 1.0
        unit = self._unit = self._unit or (1.0 if math.isclose(level, 1) else level)
        usual = math.isclose(level, unit, rel_tol=SUM_ERROR)
        self._fixed_total = bool(rows) and rows[0][0].is_total and rows[0][1] and usual
        return unit

    def _limit(self, name: str, constraint: Node) -> Limit | None:
        if is_scalar_bound(constraint):
            pieces, bound = left_side(constraint)
            if (found := self._term(pieces)) is not None:
                term, rooted = found
                if bound < 0 and not isinstance(term, ConvexTerm):
                    message = (
                        f"No weights meet {name}, {quote(constraint)}: a norm is never negative."
                    )
                    raise InfeasibleBoundsError(message, {})
                if rooted:
                    return Limit(name, term, bound**2, rooted=True)
                whole = scalar_value(constraint.args[1]) == bound
                return Limit(name, term, bound, expression=constraint.args[0] if whole else None)
        if not constraint.is_dcp():
            raise ValueError(
                f"The constraint {quote(constraint)} is not convex by the DCP rules, and is not an "
                "upper bound on the sum_squares or the norm of a smooth function of the weights."
            )
        return None

    def _penalty(self, name: str, pieces: Pieces) -> Limit:
        factor, node = pieces[0]
        found = self._term([(each / abs(factor), node) for each, node in pieces], penalty=True)
        if found is None:
            raise ValueError(
                f"The objective's term {quote(node)} is not "
                f"{'convex' if factor > 0 else 'concave'} in the weights by the DCP rules, and is "
                "not a penalty on the sum_squares of a smooth function of them."
            )
        whole = len(pieces) == 1 and factor > 0
        return Limit(name, found[0], penalty=abs(factor), expression=node if whole else None)

    def term(self, expression: Node) -> Term | None:
        """The term that a bound on this expression of W would have."""
        found = self._term(summands(expression))
        return found[0] if found and not found[1] else None

    def _term(self, pieces: Pieces, penalty: bool = False) -> tuple[Term, bool] | None:
        """The term, and whether the pieces add up to its square root."""
        pieces = [piece for f, node in pieces for piece in summands(node, f)]
        key = (penalty, self._fixed_total, *((factor, id(node)) for factor, node in pieces))
        if key not in self._terms:
            W, unit, norm = self.W, self._unit or 1.0, as_norm(pieces)
            if norm is not None and penalty and (norm.rooted or norm.order != 2):
                norm = None
            term: Term
            if norm is not None and norm.order == 2 and (size := self._dispersion(norm.vector)):
                term = Dispersion(W, norm.factor * size, unit, self._counts)
            elif norm is not None and norm.order == 2 and norm.inner.is_affine():
                term = AffineNorm(norm.inner, self._as_affine(norm.inner), unit)
            elif (expression := add_up(pieces)).is_convex():
                smooth, norm = first_kink(expression, [W]) is None, None
                tape, uniform = Tape(expression, [W]), self._counts.uniform(unit)
                term = ConvexTerm(expression, tape, smooth=smooth, uniform=uniform)
            elif norm is None:
                return None
            elif (kink := first_kink(norm.inner, [W])) is not None:
                raise ValueError(
                    f"{quote(kink)} is not smooth, so the norm of {quote(norm.inner)} cannot be "
                    "linearised; nor is that norm convex by the DCP rules."
                )
            else:
                stated = StatedNorm(norm.inner, W, unit, self._counts, norm.order)
                term = balance_term(stated, self._passes, self._fixed_total)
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
        return float(sizes[0]) if np.ptp(sizes) <= SUM_ERROR * sizes[0] else None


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


def _with_domains(
    constraints: Mapping[str, cp.Constraint], W: cp.Variable, variables: Sequence[cp.Variable]
) -> dict[str, cp.Constraint]:
    """Add the constraints that the variables' attributes stand for, but for ``W >= 0``."""
    named = dict(constraints)
    for variable in variables:
        if variable is not W or variable.attributes["bounds"] is not None:
            for index, constraint in enumerate(variable.domain):
                named[unused_name(f"{variable.name()} domain{index}", named)] = constraint
    return named


def _penalty_groups(pieces: Pieces) -> list[Pieces]:
    """Each penalty alone, except that the non-convex sums of squares make one norm together."""

    def is_balance(piece: tuple[float, Node]) -> bool:
        norm = as_norm([piece])
        return norm is not None and not norm.rooted and not piece[1].is_convex()

    together = list(filter(is_balance, pieces))
    return [[piece] for piece in pieces if not is_balance(piece)] + [together] * bool(together)


def _frozen(root: Node) -> Node:
    """The same tree, with the user's parameters at their present values."""

    def constant(node: Node) -> Node | None:
        if not isinstance(node, cp.Parameter):
            return None
        if node.value is None:
            raise ValueError(f"The parameter {quote(node)} has no value.")
        return cp.Constant(node.value, name=node.name())

    return substitute(root, constant) if root.parameters() else root


def _keeps_nonnegative(split: Split) -> bool:
    covered = np.zeros(split.n, dtype=bool)
    for each in split.on_single_weights:
        entries = each.affine.matrix.tocoo()
        covered[entries.col[(entries.data < 0) & (each.affine.offset[entries.row] >= 0)]] = True
    return bool(covered.all())
