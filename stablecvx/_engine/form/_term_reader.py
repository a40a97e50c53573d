"""Read the constraints and the penalties on the weights as limits and linear constraints."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from typing import NamedTuple

import cvxpy as cp
import numpy as np

from ..._common import SUM_ERROR
from ...errors import InfeasibleBoundsError
from ..autodiff import Tape, add_up, first_kink, quote, scalar_value, summands
from ..boundary import Equality, Node, variable_ids
from ..moments import Passes
from ..terms import (
    Affine,
    AffineNorm,
    ConvexTerm,
    Dispersion,
    GeneralBalance,
    Term,
    WeightSpace,
    WrittenNorm,
    balance_term,
)
from ._composite import composite_limit
from ._form import RewrittenTerm
from ._limits import Limit, LinearConstraint, box_of, unused_name
from ._norms import Pieces, as_norm, is_scalar_bound, left_side
from ._outside import advice
from ._spellings import entries_of, is_smooth
from ._total import centred, with_constant_total


class WeightBlock(NamedTuple):
    """The fields of a `Form` that concern the weights alone."""

    limits: tuple[Limit, ...]
    linear: tuple[LinearConstraint, ...]
    others: dict[str, Node]
    rewritten: tuple[RewrittenTerm, ...]


class _Reading(NamedTuple):
    """``rooted`` is as in `Limit`. The ``pieces`` are kept so that their ids stay their own."""

    term: Term
    rooted: bool
    pieces: Pieces


class TermReader:
    """It remembers each expression that it has read, so that related problems share their terms."""

    def __init__(
        self, space: WeightSpace, fixed_total: bool, shortcuts: bool, passes: Passes
    ) -> None:
        self.space, self.fixed_total = space, fixed_total
        self._shortcuts, self._passes = shortcuts, passes
        self._terms: dict[object, _Reading] = {}
        self._affine: dict[int, tuple[Node, Affine]] = {}
        self._rewritten: dict[object, tuple[Node, Node]] = {}

    def read(
        self, constraints: Mapping[str, Node], penalties: Pieces, taken: Container[str]
    ) -> WeightBlock:
        """The penalties get names that are not ``taken``."""
        W = self.space.W
        others = {name: self._with_total(with_constant_total, x) for name, x in constraints.items()}
        rewritten = [RewrittenTerm(name, constraints[name], x) for name, x in others.items()]
        linear = [found for name, x in others.items() if (found := self._linear(name, x))]
        if not (W.is_nonneg() or np.min(box_of(linear, W.size, -np.inf)[0]) >= 0):
            raise ValueError(
                f"The weights {quote(W)} may be negative. Declare them with nonneg=True, or add "
                "the constraint that they are at least 0."
            )
        for each in linear:
            del others[each.name]
        limits = [limit for name, x in others.items() if (limit := self._limit(name, x))]
        for limit in limits:
            del others[limit.name]

        pieces = []
        for factor, node in penalties:
            if factor:
                pieces.append((factor, plain := self._with_total(with_constant_total, node)))
                if plain is not node:
                    rewritten.append(RewrittenTerm(None, factor * node, factor * plain))
        for index, group in enumerate(_penalty_groups(pieces)):
            limits.append(self._penalty(unused_name(f"penalty{index}", taken), group))
        return WeightBlock(
            tuple(limit for limit in limits if limit.bounded or limit.penalty),
            tuple(linear),
            others,
            tuple(each for each in rewritten if each.read is not each.written),
        )

    def term(self, expression: Node) -> Term | None:
        """The term that a bound on this expression would have."""
        found = self._term(summands(expression))
        return found.term if found and not found.rooted else None

    def affine(self, expression: Node) -> Affine:
        if id(expression) not in self._affine:
            self._affine[id(expression)] = (
                expression,
                Affine(expression, self.space.W, self.space.unit),
            )
        return self._affine[id(expression)][1]

    def centred(self, node: Node) -> Node:
        return self._with_total(centred, node)

    def _with_total(self, rewrite: Callable[[Node, cp.Variable, float], Node], node: Node) -> Node:
        """A constraint or a part of the objective, rewritten for a fixed total if there is one."""
        if not (self.fixed_total and self.space.W.id in variable_ids(node)):
            return node
        # Each problem that a program poses has new constraints, but with the same two sides.
        parts = node.args if isinstance(node, cp.Constraint) else [node]
        key = rewrite, type(node), *map(id, parts)
        if key not in self._rewritten:
            self._rewritten[key] = node, rewrite(node, self.space.W, self.space.total)
        first, found = self._rewritten[key]
        return node if found is first else found

    def _linear(self, name: str, constraint: Node) -> LinearConstraint | None:
        entries = entries_of(constraint, lambda node: node.is_affine())
        if entries is None or (entries.size == 2 and constraint.size == 1):
            return None  # an interval for one number is read as a norm
        if self.space.extras and entries.size > 1 and not self.affine(entries).entrywise:
            return None  # there may be a row for each weight, and a conic solver keeps those sparse
        rows = constraint if entries is constraint.expr else entries <= 0
        return LinearConstraint(name, rows, self.affine(entries), isinstance(rows, Equality))

    def _limit(self, name: str, constraint: Node) -> Limit | None:
        if is_scalar_bound(constraint):
            pieces, bound = left_side(constraint)
            if (found := self._term(pieces)) is not None:
                if bound < 0 and not isinstance(found.term, ConvexTerm):
                    message = f"No weights meet {name}, {quote(constraint)}"
                    raise InfeasibleBoundsError(f"{message}: a norm is never negative.", {})
                if found.rooted:
                    return Limit(name, found.term, bound**2, rooted=True)
                left = constraint.args[0] if scalar_value(constraint.args[1]) == bound else None
                return Limit(name, found.term, bound, expression=left)
        if constraint.is_dcp():
            return None
        limit = composite_limit(name, constraint, self.space, self.fixed_total, self._shortcuts)
        if self._shortcuts and isinstance(limit.term, WrittenNorm):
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
        is_whole = len(pieces) == 1 and factor > 0
        return Limit(name, found.term, penalty=abs(factor), expression=node if is_whole else None)

    def _term(self, pieces: Pieces, penalty: bool = False) -> _Reading | None:
        pieces = [piece for factor, node in pieces for piece in summands(node, factor)]
        key = penalty, *((factor, id(node)) for factor, node in pieces)
        if key in self._terms:
            return self._terms[key]
        space, norm = self.space, as_norm(pieces)
        if norm is not None and penalty and (norm.rooted or norm.order != 2):
            norm = None  # a limit's penalty is on the squared 2-norm, and on no other
        term: Term
        if norm is not None and norm.order == 2 and (factor := self._dispersion(norm.vector)):
            term = Dispersion(space, norm.factor * factor * space.unit**2)
        elif norm is not None and norm.order == 2 and norm.inner.is_affine():
            term = AffineNorm(norm.inner, self.affine(norm.inner))
        elif (expression := add_up(pieces)).is_convex():
            smooth, norm = first_kink(expression, [space.W]) is None, None
            tape = Tape(expression, [space.W])
            term = ConvexTerm(expression, tape, space, smooth=smooth, shortcuts=self._shortcuts)
        elif norm is None or not is_smooth(norm.inner):
            return None
        else:
            term = written = WrittenNorm(norm.inner, space, norm.order, reduced=self._shortcuts)
            if self._shortcuts:
                term = balance_term(written, self._passes, self.fixed_total)
        self._terms[key] = _Reading(term, norm is not None and norm.rooted, pieces)
        return self._terms[key]

    def _dispersion(self, vector: Node) -> float | None:
        """c, if the vector's squared norm is ``c * Σ W² / mass``."""
        W, counts = self.space.W, self.space.counts
        if counts.values is None:
            return 1.0 if vector is W else None
        is_product = isinstance(vector, cp.multiply) and vector.args[1] is W
        if not is_product or variable_ids(vector.args[0]):
            return None
        sizes = counts.times(vector.args[0].value ** 2)
        return float(sizes[0]) if np.ptp(sizes) <= SUM_ERROR * sizes[0] else None


def _penalty_groups(pieces: Pieces) -> list[Pieces]:
    """Each penalty alone, except that the non-convex sums of squares make one norm together."""

    def is_balance(piece: tuple[float, Node]) -> bool:
        norm = as_norm([piece])
        return norm is not None and not norm.rooted and not piece[1].is_convex()

    together = list(filter(is_balance, pieces))
    return [[piece] for piece in pieces if not is_balance(piece)] + [together] * bool(together)
