"""Read a CVXPY problem as a form, or say why it is outside the family.

The objective is convex in W with the other variables fixed, and convex in those with W fixed. Each
constraint is on one block, and is DCP in that block or in smooth functions of W. A problem that is
convex as a whole may be anything.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from operator import is_not
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import SUM_ERROR, Array
from ...errors import InfeasibleBoundsError
from ..autodiff import Tape, add_up, first_kink, quote, scalar_value, substitute, summands, walk
from ..boundary import Equality, Inequality, Node, domain_of, variable_ids
from ..moments import Passes
from ..terms import (
    Affine,
    AffineNorm,
    ConvexTerm,
    Counts,
    Dispersion,
    GeneralBalance,
    Term,
    WrittenNorm,
    balance_term,
)
from ._coefficients import CoefficientReader, intercept_first
from ._composite import composite_limit
from ._form import Form, Limit, LinearConstraint, box_of, unused_name
from ._gauge import Gauge
from ._norms import Pieces, as_norm, is_scalar_bound, left_side
from ._outside import advice, check_atoms, check_numbers, check_variables, coupling, culprit
from ._scales import Scales
from ._spellings import entries_of, is_smooth, with_two_sides
from ._total import centred, with_constant_total

#: Without a constraint on their total, equal weights are tried at these levels.
_LEVELS = 2.0 ** np.arange(-40, 41)


def name_constraints(constraints: Sequence[cp.Constraint]) -> dict[str, cp.Constraint]:
    """Each under its label, or under its position if it has none or that label is taken."""
    named: dict[str, cp.Constraint] = {}
    for index, constraint in enumerate(constraints):
        own = constraint.label and constraint.label not in named
        named[constraint.label if own else unused_name(f"constraint{index}", named)] = constraint
    return named


def read_problem(problem: cp.Problem, W: cp.Variable, reader: Reader | None = None) -> Form:
    if not isinstance(problem, cp.Problem):
        raise ValueError(f"problem must be a cvxpy.Problem; got a {type(problem).__name__}.")
    if not (reader and reader.has_read):  # a program has checked its own data, and read it
        check_numbers(problem)
    form = (reader or Reader(W)).read(problem.objective, name_constraints(problem.constraints))
    return replace(form, problem=problem)


class Reader:
    """Reads problems in one variable W. What it has met before is not derived again.

    ``unit`` is the mean of uniform weights; by default the constraints say what it is. ``counts``
    says how many rows share each weight.

    The ``shortcuts`` are whatever values at random weights suggest: closed forms, and entries that
    can be dropped or merged. They make the steps quick. The certificate reads without them.
    """

    def __init__(
        self,
        W: cp.Variable,
        unit: float | None = None,
        counts: Array | None = None,
        shortcuts: bool = True,
        passes: Passes | None = None,
    ) -> None:
        if not isinstance(W, cp.Variable) or W.ndim != 1 or W.size < 2:
            found = quote(W) + f" of shape {W.shape}" if isinstance(W, cp.Expression) else repr(W)
            raise ValueError(f"The weights must be a CVXPY Variable of shape (n,); got {found}.")
        self.W, self._unit, self._counts = W, unit, Counts(W.size, counts)
        self.shortcuts, self._given_unit = shortcuts, unit
        self.has_read, self._fixed_total, self._passes = False, False, passes or Passes()
        self._coefficients = CoefficientReader(W, self._passes)
        self._terms: dict[object, tuple[Pieces, Term, bool]] = {}
        self._affine: dict[int, tuple[Node, Affine]] = {}
        self._rewritten: dict[object, tuple[Node, Node]] = {}
        self._domains: dict[int, tuple[Node, list[Node]]] = {}

    @cached_property
    def plain(self) -> Reader:
        """A reader that takes no shortcuts. It shares only the standardised copies of the data."""
        if not self.shortcuts:
            return self
        return Reader(self.W, self._given_unit, self._counts.values, False, self._passes)

    def read(
        self, objective: cp.Minimize | cp.Maximize, constraints: Mapping[str, cp.Constraint]
    ) -> Form:
        W, everything = self.W, [objective, *constraints.values()]
        variables = list({x.id: x for node in everything for x in node.variables()}.values())
        check_variables(W, variables)
        check_atoms(everything)
        goal = _frozen(objective.expr)
        constraints = {name: with_two_sides(_frozen(each)) for name, each in constraints.items()}
        constraints = self._with_domains(constraints, goal, variables)
        convex = type(objective)(goal).is_dcp() and all(x.is_dcp() for x in constraints.values())
        sign = -1.0 if isinstance(objective, cp.Maximize) else 1.0
        on_weights, pieces = self._sort(constraints, convex)[0], summands(goal, sign)
        sums = [self._linear(name, x) for name, x in on_weights.items() if _is_one_sum(x)]
        unit, self.has_read = self._read_total(list(filter(None, sums)), on_weights), True
        written, (constraints, pieces, is_centred) = constraints, self._centred(constraints, pieces)
        stated, on_theta, coupled = self._sort(constraints, convex)
        others = {
            name: self._with_total(with_constant_total, each) for name, each in stated.items()
        }
        linear = [found for pair in others.items() if (found := self._linear(*pair))]
        if not (W.is_nonneg() or np.min(box_of(linear, W.size, -np.inf)[0]) >= 0):
            raise ValueError(
                f"The weights {quote(W)} may be negative. Declare them with nonneg=True, or add "
                "the constraint that they are at least 0."
            )
        changed: list[Any] = [(k, stated[k], x) for k, x in others.items() if x is not stated[k]]
        for each in linear:
            del others[each.name]
        limits = [limit for pair in others.items() if (limit := self._limit(*pair))]
        for limit in limits:
            del others[limit.name]

        constant = sum(f * node.value.item() for f, node in pieces if not variable_ids(node))
        penalties = [(f, node) for f, node in pieces if f and variable_ids(node) == {W.id}]
        plain = [
            (factor, self._with_total(with_constant_total, node)) for factor, node in penalties
        ]
        for index, group in enumerate(_penalty_groups(plain)):
            limits.append(self._penalty(unused_name(f"penalty{index}", constraints), group))
        for (factor, old), (_, new) in zip(penalties, plain):
            changed += [(None, factor * old, factor * new)] if old is not new else []
        rest, n_intercepts = intercept_first(
            variables, W, pieces, [*on_theta.values(), *coupled.values()]
        )
        uniform, block = partial(self._counts.uniform, unit), None
        varying = add_up([piece for piece in pieces if variable_ids(piece[1])])
        scales = Scales([W, *rest], uniform, varying, list(constraints.values()))
        if rest:
            in_loss = [piece for piece in pieces if variable_ids(piece[1]) - {W.id}]
            box = box_of(linear, W.size)
            block = self._coefficients.read(scales, n_intercepts, in_loss, on_theta, sign, box)
        held = tuple(limit for limit in limits if limit.bounded or limit.penalty)
        return Form(
            *(W, unit, self._counts, scales, held, tuple(linear), others, block),
            constraints=constraints,
            constant=constant,
            fixed_total=self._fixed_total,
            coupled=coupled,
            convex=convex,
            rewritten_terms=tuple(changed),
            uncentred=written if is_centred else None,
        )

    def _with_domains(
        self, constraints: dict[str, Node], goal: Node, variables: Sequence[cp.Variable]
    ) -> dict[str, Node]:
        """Add the constraints that the variables' attributes and the atoms' domains stand for."""
        found = [
            (f"{variable.name()} domain{index}", constraint)
            for variable in variables
            if variable is not self.W or variable.attributes["bounds"] is not None
            for index, constraint in enumerate(variable.domain)
        ]
        for side in [goal, *(side for each in constraints.values() for side in each.args)]:
            if id(side) not in self._domains:
                self._domains[id(side)] = side, _domains_in(side, self.W)
            found += [("domain", each) for each in self._domains[id(side)][1]]
        for name, constraint in found:
            constraints[unused_name(name, constraints)] = constraint
        return constraints

    def _sort(self, constraints: Mapping[str, Node], convex: bool) -> list[dict[str, Node]]:
        """Those on the weights, those on the other variables, and those on both."""
        on_weights, on_theta, coupled = blocks = [dict[str, Node]() for _ in range(3)]
        for name, constraint in constraints.items():
            ids = variable_ids(constraint)
            if not ids:
                if not constraint.value():
                    raise InfeasibleBoundsError(f"{name}, {quote(constraint)}, is false.", {})
            elif ids == {self.W.id}:
                on_weights[name] = constraint
            elif self.W.id in ids and not convex:
                raise coupling(constraint, self.W)
            elif constraint.is_dcp():
                (coupled if self.W.id in ids else on_theta)[name] = constraint
            else:
                part = culprit(constraint)
                raise ValueError(f"{quote(part)} is not convex by the DCP rules.{advice(part)}")
        return blocks

    def _centred(
        self, constraints: dict[str, Node], pieces: Pieces
    ) -> tuple[dict[str, Node], Pieces, bool]:
        """Both with their weighted sums centred, and whether that has changed any."""
        before = [*constraints.values(), *(node for _, node in pieces)]
        after = [self._with_total(centred, node) for node in before]
        parts = zip((factor for factor, _ in pieces), after[len(constraints) :])
        pieces = [piece for factor, node in parts for piece in summands(node, factor)]
        return dict(zip(constraints, after)), pieces, any(map(is_not, before, after))

    def _with_total(self, rewrite: Callable[[Node, cp.Variable, float], Node], node: Node) -> Node:
        """A constraint or a part of the objective, rewritten for a fixed total if there is one."""
        if not (self._fixed_total and self.W.id in variable_ids(node)):
            return node
        key = (
            rewrite,
            type(node),
            *map(id, node.args if isinstance(node, cp.Constraint) else [node]),
        )
        if key not in self._rewritten:
            self._rewritten[key] = node, rewrite(node, self.W, self.W.size * (self._unit or 1.0))
        first, found = self._rewritten[key]
        return node if found is first else found

    def _as_affine(self, expression: Node) -> Affine:
        if id(expression) not in self._affine:
            self._affine[id(expression)] = expression, Affine(expression, self.W)
        return self._affine[id(expression)][1]

    def _linear(self, name: str, constraint: Node) -> LinearConstraint | None:
        entries = entries_of(constraint, lambda node: node.is_affine())
        if entries is None or (entries.size == 2 and constraint.size == 1):
            return None  # an interval for one number is read as a norm
        rows = constraint if entries is constraint.expr else entries <= 0
        return LinearConstraint(name, rows, self._as_affine(entries), isinstance(rows, Equality))

    def _read_total(self, linear: Sequence[LinearConstraint], others: Mapping[str, Node]) -> float:
        """The mean of uniform weights. This also notes whether their total is fixed.

        That mean is the level at which equal weights meet the constraint on their total. Failing
        that, it is the level that meets one on a group's total, or the highest that is feasible.
        """
        rows = [(each.affine, each.equality) for each in linear]
        for constraint in filter(is_scalar_bound, others.values()):
            pieces, bound = left_side(constraint)
            norm = as_norm(pieces)
            if norm is not None and norm.vector.size == 1 and norm.vector.is_affine():
                rows.insert(0, (self._as_affine(norm.vector), bound == 0))
        rows = [(row, equal) for row, equal in rows if row.level and (equal or row.is_total)]
        rows.sort(key=lambda pair: (not pair[0].is_total, not pair[1]))
        level = (rows[0][0].level if rows else self._unit or self._highest_level(others)) or 1.0
        unit = self._unit = self._unit or (1.0 if math.isclose(level, 1) else level)
        usual = math.isclose(level, unit, rel_tol=SUM_ERROR)
        self._fixed_total = bool(rows) and rows[0][0].is_total and rows[0][1] and usual
        return unit

    def _highest_level(self, constraints: Mapping[str, Node]) -> float:
        gauges = [Gauge(each, [self.W]) for each in constraints.values() if each.is_dcp()]

        def is_feasible(level: float) -> bool:
            return all(gauge.excess([self._counts.uniform(level)]) <= 0 for gauge in gauges)

        feasible = list(filter(is_feasible, _LEVELS.tolist())) or [1.0]
        unbounded = feasible[-1] == _LEVELS[-1]
        return max(feasible[0], 1.0) if unbounded else feasible[-1]

    def _limit(self, name: str, constraint: Node) -> Limit | None:
        if is_scalar_bound(constraint):
            pieces, bound = left_side(constraint)
            if (found := self._term(pieces)) is not None:
                term, rooted = found
                if bound < 0 and not isinstance(term, ConvexTerm):
                    message = f"No weights meet {name}, {quote(constraint)}"
                    raise InfeasibleBoundsError(f"{message}: a norm is never negative.", {})
                if rooted:
                    return Limit(name, term, bound**2, rooted=True)
                whole = scalar_value(constraint.args[1]) == bound
                return Limit(name, term, bound, expression=constraint.args[0] if whole else None)
        if constraint.is_dcp():
            return None
        weights = self.W, self._unit or 1.0, self._counts
        limit = composite_limit(name, constraint, *weights, self._fixed_total, self.shortcuts)
        if self.shortcuts and isinstance(limit.term, WrittenNorm):
            return replace(limit, term=GeneralBalance(limit.term, self._passes))
        return limit

    def _penalty(self, name: str, pieces: Pieces) -> Limit:
        factor, node = pieces[0]
        found = self._term([(each / abs(factor), node) for each, node in pieces], penalty=True)
        if found is None:
            raise ValueError(
                f"The objective's term {quote(node)} is not "
                f"{'convex' if factor > 0 else 'concave'} in the weights by the DCP rules, and is "
                f"not a penalty on the sum_squares of a smooth function of them.{advice(node)}"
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
                uniform = self._counts.uniform(unit) if self.shortcuts else None
                term = ConvexTerm(expression, Tape(expression, [W]), smooth=smooth, uniform=uniform)
            elif norm is None or not is_smooth(norm.inner):
                return None
            else:
                term = stated = WrittenNorm(
                    norm.inner, W, unit, self._counts, norm.order, reduced=self.shortcuts
                )
                if self.shortcuts:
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


def _is_one_sum(constraint: Node) -> bool:
    return constraint.size == 1 and all(side.is_affine() for side in constraint.args)


def _domains_in(side: Node, W: cp.Variable) -> list[Node]:
    """Where its atoms are defined. A term that is only linearised is kept inside by its values."""
    found = [each for atom in walk(side) for each in domain_of(atom) if each.is_dcp()]
    if not side.is_dcp():
        found = [x for x in found if W.id not in variable_ids(x) or x.args[-1].is_affine()]
    # An argument that is never negative needs no constraint.
    return [x for x in found if not (isinstance(x, Inequality) and x.expr.is_nonpos())]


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
