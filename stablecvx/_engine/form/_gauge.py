"""How far a point is from meeting a constraint, by the constraint's own expressions.

A violation is relative to how much the constraint varies over typical points. So it does not depend
on the units, nor on the two sides at the answer, which may both be 0.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import SAME_FORMULA, Array
from ..autodiff import Tape, flatten
from ..boundary import Equality, Inequality, Node

#: The largest relative violation that a certified point may have.
FEASIBILITY = 1e-6
#: A solver's answer may be this far outside a constraint that nothing can project it onto.
NEARLY_FEASIBLE = FEASIBILITY / 10
#: A relative gain in the objective counts as this many times its size in the residual. So at the
#: default tolerance it must be below 1e-8, which a tight solve can still resolve.
GAP_WEIGHT = 1000.0
#: A step that our own methods solve is called optimal if its relative residual is below this.
STEP_TOL = 1e-5
#: A tiny constant makes a constraint's unit no smaller than this fraction of its spread.
_LEAST_UNIT = 1e-3
#: Moves ten times as long change a line 10 times as much, and a cube 1,000 times. A constraint
#: that changes by more than these factors is curved, or steep.
_CURVED, _STEEP = 30.0, 3e3
#: A move that has been shortened tenfold this often is lost in rounding error.
_MOST_SHORTENINGS = 16
#: This many times as far from 0, only a function's highest degree shows. As near, only its lowest.
_VERY_FAR = 1e20

#: A value for each of some variables.
Sample = Sequence[Array]


def units_of(level: Array, spread: Array) -> Array:
    """Each entry's spread over some samples.

    An entry that did not move, such as a hinge that was never reached, gets its distance from 0.
    If that is 0 too, it gets the largest spread.
    """
    is_clear = np.abs(level) > SAME_FORMULA * spread.max()
    fallback = np.where(is_clear, np.abs(level), spread.max() or 1.0)
    return np.where(spread > 0, spread, fallback)


class Gauge:
    """``size`` is the unit of each entry's violation, as a number or a vector."""

    def __init__(self, constraint: Node, variables: Sequence[Node], size: Any = 1.0) -> None:
        self.constraint, self.size = constraint, size
        self._has_sides = isinstance(constraint, Inequality | Equality)
        self._tapes = [Tape(side, variables) for side in constraint.args]

    @classmethod
    def over(
        cls, constraint: Node, variables: Sequence[Node], samples: Sequence[Sample], centre: Sample
    ) -> Gauge:
        """The unit is the spread over the samples, or the constraint's own constant if smaller."""
        gauge = cls(constraint, variables)
        at_zero = gauge._largest_entry(samples[:1], 0.0)
        found = gauge._entries_near(samples, centre, at_zero)
        spread = found.std(axis=0).filled(0.0)
        spread[spread <= SAME_FORMULA * np.abs(found).max(axis=0).filled(0.0)] = 0.0
        gauge.size = units_of(found.mean(axis=0).filled(0.0), spread)
        if not gauge._has_sides:
            gauge.size = float(gauge.size.max())
        elif at_zero > SAME_FORMULA * spread.max():
            gauge.size = np.clip(at_zero, _LEAST_UNIT * gauge.size, gauge.size)
        return gauge

    @np.errstate(all="ignore")
    def _entries_near(self, samples: Sequence[Sample], centre: Sample, constant: float) -> Any:
        """The entries at the samples, which may first be drawn in towards the centre.

        Over long moves, a function that grows faster than a line has a spread that would excuse a
        large violation. So the moves are shortened while it grows steeply. If the constraint has a
        size of its own, they are shortened until it is linear, or its spread is that ``constant``.
        """
        entries, width = self._at(samples)
        for _ in range(_MOST_SHORTENINGS):
            samples = [[c + (x - c) / 10 for x, c in zip(each, centre)] for each in samples]
            nearer, nearer_width = self._at(samples)
            is_steep = width == np.inf or 0 < _STEEP * nearer_width < width
            is_curved = constant < nearer_width < width / _CURVED
            if not (is_steep or (is_curved and self._has_own_size(samples))):
                break
            entries, width = nearer, nearer_width
        return entries

    def _at(self, samples: Sequence[Sample]) -> tuple[Any, float]:
        """The entries that are finite, and the widest range of any."""
        values = self._entries_at(samples)
        entries = np.ma.masked_invalid(values)
        width = float(np.ma.ptp(entries, axis=0).filled(0.0).max())
        return entries, np.inf if np.isinf(values).any() else width

    def _has_own_size(self, samples: Sequence[Sample]) -> bool:
        """Whether it mixes degrees, as ``x² <= y`` and ``x² <= 1`` do and ``x² <= 0`` does not."""
        far, near = (
            self._largest_entry(samples, 2 * factor) / self._largest_entry(samples, factor)
            for factor in (_VERY_FAR, 1 / _VERY_FAR)
        )
        return bool(abs(far - near) > 0.1)

    def _largest_entry(self, samples: Sequence[Sample], factor: float) -> Any:
        """In absolute value, with every variable multiplied by the factor."""
        return np.abs(self._entries_at([[factor * x for x in each] for each in samples])).max()

    def _entries_at(self, samples: Sequence[Sample]) -> Array:
        return np.array([self._entries(self.sides(sample)) for sample in samples])

    def sides(self, values: Sample) -> list[Array]:
        return [tape.value(values) for tape in self._tapes]

    @np.errstate(invalid="ignore")
    def _entries(self, sides: Sequence[Array]) -> Array:
        return flatten([sides[0] - sides[1]] if self._has_sides else sides)

    def excesses(self, sides: Sequence[Array]) -> Array:
        """Each entry's violation. That of a slack entry is negative, and a cone's is a distance."""
        if not self._has_sides:
            return (
                np.ravel(self.constraint.copy(list(map(cp.Constant, sides))).residual) / self.size
            )
        gaps = self._entries(sides) / self.size
        return np.abs(gaps) if isinstance(self.constraint, Equality) else gaps

    def excess(self, values: Sample) -> float:
        """The largest violation; infinite where the constraint is not defined."""
        worst = float(self.excesses(self.sides(values)).max())
        return np.inf if np.isnan(worst) else worst
