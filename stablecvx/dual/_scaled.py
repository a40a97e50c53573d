"""A weight step in DUAL's units: weights that average 1, and an objective and rows of order 1."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from ..common import Array, dense
from ..moments import FEW_MOMENTS, Moments, Stacked
from ..steps import Limit, LinearConstraint, Multipliers, StepSolution, WeightStep
from ..terms import AffineNorm, Balance, ClosedForm, Dispersion, Divergence, LinearTerm, Term
from ._rule import Box, WeightRule
from ._sets import Interval, NormBall, Penalty, Set, Zero
from ._shape import Shape, affine_of

#: A dual value must exceed the ceiling by this fraction, for rounding, to show infeasibility.
_MARGIN = 1e-9
#: No step that is of any use has a squared drift above this.
_LARGEST_DRIFT = 100.0


@dataclass(frozen=True)
class ScaledSolution:
    """``on_sets`` has a multiplier for each set, and ``on_divergences`` one for each bound."""

    w: Array
    moments: Array
    on_sets: Sequence[Any]
    on_divergences: Array
    lower_bound: float = -math.inf  # on the optimum, by weak duality
    error: float = math.nan  # the norm of the dual's gradient, which is the constraints' residual


def parts_of(shape: Shape) -> list[Moments]:
    """The moments that a step needs. Those of a balance term include the weights' total."""
    maps = [limit.term.moment_map for limit in shape.balances if isinstance(limit.term, Balance)]
    affine = map(affine_of, shape.affine)
    return maps + [each.moment_map for each in affine if not (maps and each.is_total)]


class ScaledStep:
    """Minimise ``mean(costs * w)`` under the ``rule``, with the rows in their ``sets``.

    The rows are ``jacobian @ moments.of(w) + offset``. The objective is the step's over its scale.
    """

    def __init__(self, step: WeightStep, shape: Shape, moments: Stacked) -> None:
        split = step.split
        self.step, self.shape, self.moments = step, shape, moments
        self.n, self.counts, self.scale = split.n, split.counts, step.scale
        self.centre = step.centre if split.unit == 1 else step.centre / split.unit
        self._constant = 0.0
        self._losses = self._linear_part()
        self.rule = self._rule()
        self.sets: list[Set] = []
        #: For each set that has a multiplier: its name, and what turns that into the program's.
        self._rates: dict[int, tuple[str, Any]] = {}
        self._blocks: list[tuple[Any, int]] = []  # a Jacobian, and the first moment that it takes
        self._offsets: list[Array] = []
        #: The first balance term if it has a closed form, and its linearisation's coefficients.
        self.closed_form: ClosedForm | None = None
        self.coefficients: Array | None = None
        places = iter(moments.slices)
        for limit in shape.balances:
            self._add_balance(limit, next(places).start)
        #: Multipliers that raise each row's gain by about 1, through the constraints on totals.
        self._levels: dict[int, float] = {}
        for source in shape.affine:
            shared = shape.balances and affine_of(source).is_total
            self._add_affine(source, moments.slices[0].stop - 1 if shared else next(places).start)
        self.offset = np.concatenate(self._offsets)

    def _linear_part(self) -> Array | None:
        step, zeros = self.step, np.zeros(self.n if self.shape.costs else 0)
        losses = step.loss.losses if isinstance(step.loss, LinearTerm) else None
        for limit in self.shape.costs:
            losses = limit.penalty * limit.term.gradient(zeros) + (0 if losses is None else losses)
            self._constant += limit.penalty * limit.term.value(zeros)
        return losses

    def costs(self) -> Array | None:
        """They are not kept, since on long data each vector counts."""
        return None if self._losses is None else self._losses * (self.step.split.total / self.scale)

    def _rule(self) -> WeightRule:
        split, counts = self.step.split, self.counts
        divergences, budgets, penalties = [Divergence(counts.over(1.0))], [math.inf], [0.0]
        self._on_divergences: dict[int, tuple[str, float]] = {}
        for limit in self.shape.divergences:
            given, at = limit.term.divergence, 0
            assert given is not None
            size = float(np.mean(given.weights if given.entropic else counts.times(given.weights)))
            if not isinstance(limit.term, Dispersion):
                at = len(divergences)
                centre = given.centre / split.unit
                divergences.append(Divergence(given.weights / size, centre, given.entropic))
                budgets, penalties = [*budgets, math.inf], [*penalties, 0.0]
            # The term is its least value, plus this factor times the mean of the divergence.
            factor = size * split.total * (1.0 if given.entropic else split.unit)
            penalties[at] += limit.penalty * factor / self.scale
            self._constant += limit.penalty * given.least
            if (budget := (limit.bound - given.least) / factor) < budgets[at]:
                budgets[at], self._on_divergences[at] = budget, (limit.name, 1 / factor)
        lower, upper = (each / split.unit for each in split.box)
        box = Box(lower, upper, self.step.kept, self.step.minima / split.unit)
        return WeightRule(divergences, np.array(budgets), np.array(penalties), box, counts)

    def _add_rows(self, jacobian: Any, offset: Array, first_moment: int) -> slice:
        start = sum(map(len, self._offsets))
        self._blocks.append((jacobian, first_moment))
        self._offsets.append(offset)
        return slice(start, start + len(offset))

    def _add_set(self, held: Set, name: str | None = None, rate: Any = 1.0) -> None:
        if name is not None:
            self._rates[len(self.sets)] = name, rate
        self.sets.append(held)

    def _add_balance(self, limit: Limit, first_moment: int) -> None:
        step, term = self.step, limit.term
        assert isinstance(term, Balance)
        line, size = step.linearise(limit, step.proximal), term.natural_size
        if not self.sets and isinstance(term, ClosedForm):
            self.closed_form, self.coefficients = term, line.coefficients
        rows = self._add_rows(line.jacobian, line.offset, first_moment)
        if limit.bounded and not limit.equality:
            anchor = line.jacobian @ step.moments[limit.name] + line.offset
            return self._add_ball(limit, rows, anchor, term.residuals, size, term.order)
        residuals = slice(rows.start, rows.start + term.residuals)
        if limit.equality:
            self._add_set(Zero(residuals, np.zeros(0)), limit.name, 1 / size)
        else:
            self._add_set(Penalty(residuals, limit.penalty * size**2 / self.scale))
        damping = step.damping[limit.name] * size / self.scale
        self._add_set(Penalty(slice(residuals.stop, rows.stop), damping))

    def _add_ball(
        self, limit: Limit, rows: slice, anchor: Array, residuals: int, size: float, order: float
    ) -> None:
        radius = math.sqrt(limit.bound) / size
        held: Set = NormBall(rows, anchor, residuals, radius, order)
        if len(anchor) == 1:
            held = Interval(rows, anchor, -radius, radius)
        self._add_set(held, limit.name, 1 / (2 * radius * size**2))

    def _add_affine(self, source: Limit | LinearConstraint, first_moment: int) -> None:
        affine, total = affine_of(source), self.step.split.total
        sizes: Any = affine.sizes * total
        if isinstance(source, Limit) and not source.equality:  # a norm needs one unit for all rows
            assert isinstance(source.term, AffineNorm)
            sizes = source.term.natural_size
        slopes = affine.sizes * total / sizes
        if affine.is_total and self.shape.balances:
            slopes = np.copysign(slopes, affine.matrix[0, 0])
        few = len(slopes) <= FEW_MOMENTS
        jacobian = np.diag(slopes) if few else sparse.diags_array(slopes, format="csr")
        rows = self._add_rows(jacobian, affine.offset / sizes, first_moment)
        if affine.is_total:
            self._levels = {rows.start: -math.copysign(1, affine.matrix[0, 0])}
        elif affine.level and source.equality and not any(map(_is_total, self.shape.affine)):
            self._levels[rows.start] = float(
                affine.offset[0] / affine.level / affine.sizes[0] / self.n
            )
        if source.equality:
            self._add_set(Zero(rows, np.zeros(0)), source.name, 1 / sizes)
        elif isinstance(source, LinearConstraint):
            anchor = affine(self.step.centre) / sizes
            self._add_set(Interval(rows, anchor, -math.inf, 0.0), source.name, 1 / sizes)
        elif source.bounded:
            self._add_ball(source, rows, affine(self.step.centre) / sizes, len(slopes), sizes, 2)
        else:
            self._add_set(Penalty(rows, source.penalty * sizes**2 / self.scale))

    @cached_property
    def jacobian(self) -> Any:
        size = self.moments.size
        if size <= FEW_MOMENTS:
            matrix, row = np.zeros((len(self.offset), size)), 0
            for block, first in self._blocks:
                matrix[row : row + block.shape[0], first : first + block.shape[1]] = dense(block)
                row += block.shape[0]
            return matrix
        blocks = [(sparse.csr_array(block), first) for block, first in self._blocks]
        self._blocks.clear()
        widened = [
            sparse.csr_array((x.data, x.indices + first, x.indptr), (x.shape[0], size))
            for x, first in blocks
        ]
        return sparse.vstack(widened, "csr")

    @cached_property
    def _transposed(self) -> Any:
        return self.jacobian.T

    @cached_property
    def squared_lengths(self) -> Array:
        """Of the Jacobian's rows. The moments are of order 1, so these are about those of K's."""
        J = self.jacobian
        if not sparse.issparse(J):
            return np.einsum("ij,ij->i", J, J)
        return sparse.csr_array((J.data**2, J.indices, J.indptr), J.shape) @ np.ones(J.shape[1])

    def rows_at(self, moments: Array) -> Array:
        return self.jacobian @ moments + self.offset

    def pull_back(self, y: Array) -> Array:
        """n times the gradient in w of ``y @ rows``."""
        return self.moments.pull_back(self._transposed @ y)

    def level(self) -> Array:
        """Multipliers that raise each row's gain by about 1, through the constraints on totals."""
        y = np.zeros(len(self.offset))
        y[list(self._levels)] = list(self._levels.values())
        return y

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
        limits = self.step.split.limits
        return self.has_costs, *((limit.name, limit.bound, limit.penalty) for limit in limits)

    def reach(self) -> float:
        """A bound on ``mean(w² / mass)``; a total may be up to twice the usual one."""
        held = [
            x for x in self.shape.affine if _is_total(x) and (isinstance(x, Limit) or x.equality)
        ]
        from_total = 4.0 * self.counts.most_dispersion if held else math.inf
        return min(2 * self.rule.budgets[0], from_total)

    def ceiling(self) -> float:
        """A bound on the optimum. A dual value above it shows that the step is infeasible."""
        limits, reach = self.step.split.limits, self.reach()
        if (
            any(x.penalty and not isinstance(x.term, Dispersion) for x in limits)
            or reach == math.inf
        ):
            return math.inf
        drifts = (each.stiffness for each in self.sets if isinstance(each, Penalty))
        ceiling = self.rule.penalties[0] * reach / 2 + _LARGEST_DRIFT * sum(drifts) / 2
        if (costs := self.costs()) is not None:
            ceiling += math.sqrt(float(costs @ self.counts.times(costs)) / self.n * reach)
        return ceiling * (1 + _MARGIN)

    def unscaled(self, found: ScaledSolution) -> StepSolution:
        unit, multipliers = self.step.split.unit, Multipliers()
        for at, (name, rate) in self._on_divergences.items():
            multipliers[name] = float(found.on_divergences[at] * rate * self.scale)
        for at, (name, rate) in self._rates.items():
            multipliers[name] = found.on_sets[at] * rate * self.scale
        places = zip(self.shape.balances, self.moments.slices)
        known: dict[Term, Array] = {limit.term: found.moments[place] for limit, place in places}
        lower_bound = found.lower_bound * self.scale + self._constant
        return StepSolution(
            found.w if unit == 1 else found.w * unit, multipliers, known, lower_bound
        )


def _is_total(source: Limit | LinearConstraint) -> bool:
    return affine_of(source).is_total
