"""A weight step with a second bound on the weights, ``mean(e * w²) <= 1``.

The step is convex, so it keeps its answer if that bound and the dispersion bound are replaced by
the right mixture of the two. A mixture is a plain dispersion bound under other counts.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.optimize import brentq

from ...common import Array
from ...steps import Counts
from ._units import Held, ScaledSolution, ScaledStep

#: The most of the mixture that is the second bound, so that no count is infinite.
_MOST = 1 - 1e-9
#: With no dispersion bound, this one is mixed in. Weights that average 1 cannot reach it.
_UNREACHED = 4.0


def solve_within_ellipsoid(
    solve: Callable[[ScaledStep], ScaledSolution], step: ScaledStep, e: Array, tolerance: float
) -> ScaledSolution:
    plain = solve(step)
    if e @ plain.w**2 <= len(e) * (1 + tolerance):
        return plain
    held, size, counts = step.limits.dispersion, float(step.counts.times(e).mean()), step.counts
    bound = min(held.bound, _UNREACHED * counts.most_dispersion)

    @cache
    def mixed(part: float) -> ScaledSolution:
        if not part:
            return plain
        shares = Counts(len(e), 1 / (counts.over(1 - part) + part * e / size))
        unit = shares.total / len(e)
        penalty = held.penalty / (1 - part)
        mixture = Held(((1 - part) * bound + part / size) * unit, penalty / unit)
        found = solve(replace(step, limits=replace(step.limits, dispersion=mixture), counts=shares))
        both = found.multipliers["dispersion"] * unit
        multipliers = {"dispersion": both * (1 - part), "ellipsoid": (both + penalty) * part / size}
        multipliers = found.multipliers | multipliers
        return replace(found, multipliers=multipliers, lower_bound=plain.lower_bound)

    def excess(part: float) -> float:
        squares = mixed(part).w ** 2
        over = float(np.mean(e * squares)) - max(float(counts.over(squares).mean()) / bound, 1.0)
        return 0.0 if abs(over) <= tolerance else over

    high = next((part for part in (0.1, 0.5, 0.9, 0.999) if excess(part) <= 0), _MOST)
    return mixed(high if excess(high) >= 0 else brentq(excess, 0.0, high, xtol=tolerance))
