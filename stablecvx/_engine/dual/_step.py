"""A weight step as DUAL takes it, with an objective and rows of order 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..._common import Array
from ..form import Limit, LinearConstraint, Multipliers
from ..steps import StepSolution, WeightStep
from ..terms import Balance, ClosedForm, Dispersion, Divergence, LinearTerm, SquaredNorm, Term
from ._rule import Box, WeightRule
from ._sets import Interval, NormBall, Penalty, Set, Zero
from ._shape import Shape, affine_of

#: A dual value must exceed the ceiling by this fraction, for rounding, to show infeasibility.
_MARGIN = 1e-9
#: No step that is of any use has a squared drift above this.
_LARGEST_DRIFT = 100.0


@dataclass(frozen=True)
class DualSolution:
    """``on_sets`` has a multiplier for each set, and ``on_divergences`` one for each bound."""

    w: Array
    moments: Array
    on_sets: Sequence[Any]
    on_divergences: Array
    lower_bound: float = -math.inf  # on the optimum, by weak duality
    error: float = math.nan  # the norm of the dual's gradient, which is the constraints' residual


class DualStep:
    """Minimise ``mean(costs * w)`` under the ``rule``, with the rows in their ``sets``.

    The rows are ``jacobian @ moments.of(w) + offset``. The objective is the step's over its scale.
    """

    def __init__(self, step: WeightStep, shape: Shape) -> None:
        form = step.form
        self.step, self.shape, self.moments = step, shape, shape.moments
        self.n, self.counts, self.scale = form.n, form.counts, step.scale
        self.centre = step.centre
        self._constant = 0.0
        self._losses = self._linear_part()
        self.rule = self._rule()
        self.sets: list[Set] = []
        #: For each set that has a multiplier: its name, and what turns that into the program's.
        self._rates: dict[int, tuple[str, Any]] = {}
        for limit in shape.balances:
            self._add_balance(limit)
        for source, unit in zip(shape.affine, shape.units):
            self._add_affine(source, unit)
        first = shape.balances[0].term if shape.balances else None
        #: The first balance term, if it has a closed form.
        self.closed_form = first if isinstance(first, ClosedForm) else None

    def _linear_part(self) -> Array | None:
        step, zeros = self.step, np.zeros(self.n if self.shape.costs else 0)
        losses = step.loss.losses if isinstance(step.loss, LinearTerm) else None
        for limit in self.shape.costs:
            losses = limit.penalty * limit.term.gradient(zeros) + (0 if losses is None else losses)
            self._constant += limit.penalty * limit.term.value(zeros)
        return losses

    def costs(self) -> Array | None:
        """Each weight's cost. They are worked out anew each time, to save memory on long data."""
        return None if self._losses is None else self._losses * (self.n / self.scale)

    def _rule(self) -> WeightRule:
        form, counts = self.step.form, self.counts
        divergences, budgets, penalties = [Divergence(counts.over(1.0))], [math.inf], [0.0]
        self._on_divergences: dict[int, tuple[str, float]] = {}
        for limit in self.shape.divergences:
            given, at = limit.term.divergence, 0
            assert given is not None
            weights = given.weights if given.entropic else counts.times(given.weights)
            size = weights if isinstance(weights, float) else float(weights.mean())
            if not isinstance(limit.term, Dispersion):
                at = len(divergences)
                divergences.append(Divergence(given.weights / size, given.centre, given.entropic))
                budgets, penalties = [*budgets, math.inf], [*penalties, 0.0]
            # The term is its least value, plus this factor times the mean of the divergence.
            factor = size * form.n
            penalties[at] += limit.penalty * factor / self.scale
            self._constant += limit.penalty * given.least
            if (budget := (limit.bound - given.least) / factor) < budgets[at]:
                budgets[at], self._on_divergences[at] = budget, (limit.name, 1 / factor)
        box = Box(*form.box, self.step.kept, self.step.minima)
        return WeightRule(divergences, np.array(budgets), np.array(penalties), box, counts)

    def _next_rows(self, count: int) -> slice:
        start = self.sets[-1].rows.stop if self.sets else 0
        return slice(start, start + count)

    def _add_balance(self, limit: Limit) -> None:
        term = limit.term
        assert isinstance(term, Balance)
        size, residuals = term.natural_size, self._next_rows(term.residuals)
        if limit.bounded and not limit.equality:
            return self._add_ball(limit, term.residuals, term.drifts)
        if limit.equality:
            self._rates[len(self.sets)] = limit.name, 1 / size
        penalty = limit.penalty * size**2 / self.scale
        self.sets.append(Zero(residuals) if limit.equality else Penalty(residuals, penalty))
        damping = self.step.damping[limit.name] * size / self.scale
        self.sets.append(Penalty(self._next_rows(term.drifts), damping))

    def _add_ball(self, limit: Limit, count: int, drifts: int) -> None:
        assert isinstance(term := limit.term, SquaredNorm)
        size = term.natural_size
        radius, rows = math.sqrt(limit.bound) / size, self._next_rows(count + drifts)
        self._rates[len(self.sets)] = limit.name, 1 / (2 * radius * size**2)
        ball = NormBall(rows, count, radius, term.order, term.one_sided)
        self.sets.append(ball if count + drifts > 1 else Interval(rows, -radius, radius))

    def _add_affine(self, source: Limit | LinearConstraint, unit: Any) -> None:
        rows = self._next_rows(count := len(affine_of(source).offset))
        if source.equality or isinstance(source, LinearConstraint):
            self._rates[len(self.sets)] = source.name, 1 / unit
            self.sets.append(Zero(rows) if source.equality else Interval(rows, -math.inf, 0.0))
        elif source.bounded:
            self._add_ball(source, count, 0)
        else:
            self.sets.append(Penalty(rows, source.penalty * unit**2 / self.scale))

    @cached_property
    def _rows(self) -> tuple[Any, Array, Array | None]:
        """The Jacobian, the offset, and a closed form's coefficients. The row side needs none."""
        lines = [self.step.linearise(limit, self.step.proximal) for limit in self.shape.balances]
        offset = np.concatenate([*(line.offset for line in lines), self.shape.offset])
        blocks = [*(line.jacobian for line in lines), self.shape.jacobian]
        firsts = [*(place.start for place in self.moments.slices[: len(lines)]), 0]
        return _stack(blocks, firsts), offset, lines[0].coefficients if lines else None

    jacobian = property(lambda self: self._rows[0])
    offset = property(lambda self: self._rows[1])
    coefficients = property(lambda self: self._rows[2])

    def rows_at_centre(self) -> Array:
        """Each balance term's part is taken at its point of linearisation."""
        known = [self.step.moments[limit.name] for limit in self.shape.balances]
        rest = [part.of(self.centre) for part in self.moments.parts[len(known) :]]
        return self.rows_at(np.concatenate(known + rest))

    @cached_property
    def _transposed(self) -> Any:
        return self.jacobian.T

    @cached_property
    def squared_lengths(self) -> Array:
        """Of the Jacobian's rows. The moments are of order 1, so these are about those of K's."""
        J = self.jacobian
        if not sparse.issparse(J):
            return np.einsum("ij,ij->i", J, J)
        rows = np.repeat(np.arange(J.shape[0]), np.diff(J.indptr))
        return np.bincount(rows, J.data**2, J.shape[0])

    def rows_at(self, moments: Array) -> Array:
        return self.jacobian @ moments + self.offset

    def pull_back(self, y: Array) -> Array:
        """n times the gradient in w of ``y @ rows``."""
        return self.moments.pull_back(self._transposed @ y)

    def raising_multipliers(self) -> Array:
        """Those that raise every weight's gain by about 1, through the constraints on totals."""
        own = self.shape.raising
        return np.concatenate([np.zeros(len(self.offset) - len(own)), own])

    @property
    def linearised_at(self) -> Array:
        """The moments at which the first balance term is linearised."""
        return self.step.moments[self.shape.balances[0].name]

    @property
    def has_costs(self) -> bool:
        return self._losses is not None

    @property
    def kind(self) -> object:
        """The multipliers of one step are a good start for the next of the same kind."""
        limits = self.step.form.limits
        return self.has_costs, *((limit.name, limit.bound, limit.penalty) for limit in limits)

    def largest_dispersion(self) -> float:
        """A bound on ``mean(w² / mass)``; a total may be up to twice the usual one."""
        from_total = 4.0 * self.counts.most_dispersion if self.shape.holds_total else math.inf
        return min(2 * self.rule.budgets[0], from_total)

    def ceiling(self) -> float:
        """A bound on the optimum. A dual value above it shows that the step is infeasible."""
        penalised = (x.term for x in self.step.form.limits if x.penalty)
        largest_dispersion = self.largest_dispersion()
        has_other_penalty = not all(isinstance(term, Dispersion) for term in penalised)
        if largest_dispersion == math.inf or has_other_penalty:
            return math.inf
        drifts = (each.stiffness for each in self.sets if isinstance(each, Penalty))
        ceiling = self.rule.penalties[0] * largest_dispersion / 2 + _LARGEST_DRIFT * sum(drifts) / 2
        if (costs := self.costs()) is not None:
            mean_square = float(costs @ self.counts.times(costs)) / self.n
            ceiling += math.sqrt(mean_square * largest_dispersion)  # by Cauchy and Schwarz
        return ceiling * (1 + _MARGIN)

    def as_solution(self, found: DualSolution) -> StepSolution:
        multipliers = Multipliers()
        for at, (name, rate) in self._on_divergences.items():
            multipliers[name] = float(found.on_divergences[at] * rate * self.scale)
        for at, (name, rate) in self._rates.items():
            multipliers[name] = found.on_sets[at] * rate * self.scale
        places = zip(self.shape.balances, self.moments.slices)
        known: dict[Term, Array] = {limit.term: found.moments[place] for limit, place in places}
        lower_bound = found.lower_bound * self.scale + self._constant
        return StepSolution(found.w, multipliers, known, lower_bound)


def _stack(blocks: list[Any], firsts: list[int]) -> Any:
    """Each block beneath the last, from its first column on. The last has the whole width."""
    shape = sum(block.shape[0] for block in blocks), blocks[-1].shape[1]
    if not sparse.issparse(blocks[-1]):
        matrix, row = np.zeros(shape), 0
        for block, first in zip(blocks, firsts):
            matrix[row : row + len(block), first : first + block.shape[1]] = block
            row += len(block)
        return matrix
    blocks = [block if sparse.issparse(block) else sparse.csr_array(block) for block in blocks]
    columns = np.concatenate([block.indices + first for block, first in zip(blocks, firsts)])
    lengths = np.concatenate([[0], *(np.diff(x.indptr) for x in blocks)])
    ends = np.cumsum(lengths, dtype=columns.dtype)
    return sparse.csr_array((np.concatenate([x.data for x in blocks]), columns, ends), shape)
