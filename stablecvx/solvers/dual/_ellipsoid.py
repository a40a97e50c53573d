"""A weight step with a second bound on the weights, ``mean(e * w²) <= 1``.

The step is convex, so it keeps its answer if that bound and the dispersion bound are replaced by
the right mixture of the two. A mixture is a plain dispersion bound on stretched weights.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np
from scipy.optimize import brentq

from ...common import Array
from ._balance import Linearisation
from ._code_difference import CodeDifference
from ._units import Held, ScaledSolution, ScaledStep

#: The most of the mixture that is the second bound, so that no stretch is 0.
_MOST = 1 - 1e-9
#: With no dispersion bound, this one is mixed in. Weights that average 1 cannot reach it.
_UNREACHED = 4.0


def solve_within_ellipsoid(
    solve: Callable[[ScaledStep], ScaledSolution], step: ScaledStep, e: Array, tolerance: float
) -> ScaledSolution:
    plain = solve(step)
    if e @ plain.w**2 <= len(e) * (1 + tolerance):
        return plain
    held, size, line = step.limits.dispersion, float(e.mean()), step.linearisation
    bound, balance = min(held.bound, _UNREACHED * len(e)), line.balance
    assert isinstance(balance, CodeDifference)

    @cache
    def mixed(part: float) -> ScaledSolution:
        if not part:
            return plain
        stretch = np.sqrt(1 - part + part * e / size)
        mixture = Held((1 - part) * bound + part / size, held.penalty / (1 - part))
        found = solve(
            replace(
                step,
                loss=None if step.loss is None else step.loss / stretch,
                limits=replace(step.limits, dispersion=mixture),
                linearisation=Linearisation(
                    balance.stretched(stretch), line.coefficients, line.offset
                ),
                centre=step.centre * stretch,
                minima=step.minima * stretch[step.kept],
            )
        )
        both = found.multipliers["dispersion"]
        multipliers = {
            "dispersion": both * (1 - part),
            "ellipsoid": (both + mixture.penalty) * part / size,
        }
        w, multipliers = found.w / stretch, found.multipliers | multipliers
        return replace(found, w=w, multipliers=multipliers, lower_bound=plain.lower_bound)

    def excess(part: float) -> float:
        squares = mixed(part).w ** 2
        over = float(np.mean(e * squares)) - max(float(squares.mean()) / bound, 1.0)
        return 0.0 if abs(over) <= tolerance else over

    high = next((part for part in (0.1, 0.5, 0.9, 0.999) if excess(part) <= 0), _MOST)
    return mixed(high if excess(high) >= 0 else brentq(excess, 0.0, high, xtol=tolerance))
