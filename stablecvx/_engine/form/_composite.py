"""Any DCP constraint on smooth functions of W, as a bound on a non-convex term.

With s the spread of each entry, ``g(W) == 0`` becomes a bound of 0 on the norm of ``g / s``. And
``g(W) <= 0`` becomes a bound of 1 on the largest entry of ``1 + g / s``, which is like a norm.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from ..._common import SAME_FORMULA, Array
from ...errors import InfeasibleBoundsError
from ..autodiff import Tape, flatten, generic_entries, quote
from ..boundary import Equality, Inequality, Node
from ..terms import Outer, WeightSpace, WrittenNorm
from ._gauge import units_of
from ._limits import Limit
from ._outside import advice, culprit
from ._sizes import draws
from ._spellings import entries_of, is_smooth, outer_and_inner

#: A move of this share of the way between two samples changes an entry only by its rounding error.
_NUDGE = 1e-9


def composite_limit(
    name: str,
    constraint: Node,
    space: WeightSpace,
    fixed_total: bool,
    shortcuts: bool,
) -> Limit:
    """Its term is a `WrittenNorm`. With ``shortcuts``, entries that cannot move are left out."""
    W = space.W
    samples = [space.to_user(w / w.mean()) for w in draws(space.counts.uniform(), positive=True)]
    equality, entries = isinstance(constraint, Equality), entries_of(constraint, is_smooth)
    norm = partial(WrittenNorm, space=space, reduced=shortcuts)
    if entries is None:
        inner, outer, rates = _with_outer(constraint, W, samples)
        written = norm(inner, order=np.inf, outer=outer)
        return Limit(name, written, 1.0, to_dual=sparse.diags_array(2 * rates))
    level, spread = _level_and_spread(entries, W, samples)
    if not fixed_total:  # some entries may move with the total alone
        totals = np.linspace(0.9, 1.1, len(samples))
        with_total = _level_and_spread(entries, W, [t * x for t, x in zip(totals, samples)])[1]
        spread = np.where(spread > 0, spread, with_total)
    used = np.arange(entries.size)
    if shortcuts:
        # An entry that cannot move, such as a masked one, holds always or never.
        first, second = (generic_entries(entries, [W], samples[:1], seed) for seed in (0, 1))
        moves = (spread > 0) | (first != second)
        if np.any((np.abs(level) if equality else level)[~moves] > SAME_FORMULA * spread.max()):
            message = f"{name}, {quote(constraint)}, has an entry that is false."
            raise InfeasibleBoundsError(message, {})
        used = used[moves] if moves.any() else used[:1]
    rates = 1 / units_of(level, spread)[used]
    inner = cp.multiply(rates, cp.vec(entries, order="F")[used])
    written = norm(inner) if equality else norm(1 + inner, order=np.inf, one_sided=True)
    # Entries that are always equal share one multiplier. That of a bound is for its square.
    shares = (
        written.expansion if equality else 2 * written.expansion / written.expansion.sum(axis=0)
    )
    placed = sparse.csr_array((rates, (used, np.arange(len(used)))), (len(spread), len(used)))
    return Limit(name, written, 1.0 - equality, to_dual=placed @ shares)


def _with_outer(
    constraint: Node, W: cp.Variable, samples: Sequence[Array]
) -> tuple[Node, Outer, Array]:
    """For kinks that cannot be taken apart: what is inside, the rest, and one over each spread."""
    if not isinstance(constraint, Inequality):
        raise ValueError(
            f"The constraint {quote(constraint)} is not convex by the DCP rules, and is neither an "
            "inequality nor an equality of smooth functions of the weights."
        )
    outer, variables, parts = outer_and_inner(constraint.expr)
    if not outer.is_convex():
        part = culprit(constraint.expr, outer)
        raise ValueError(
            f"In the constraint {quote(constraint)}, {quote(part)} is not a convex function of "
            f"smooth functions of the weights, or is not bounded from above.{advice(part)}"
        )
    rates = 1 / units_of(*_level_and_spread(constraint.expr, W, samples))
    inner = cp.hstack([cp.vec(part, order="F") for part in parts])
    sizes = units_of(*_level_and_spread(inner, W, samples))
    function = Outer(1 + cp.multiply(rates, cp.vec(outer, order="F")), variables, sizes)
    return cp.multiply(1 / sizes, inner), function, rates


def _level_and_spread(
    expression: Node, W: cp.Variable, samples: Sequence[Array]
) -> tuple[Any, Any]:
    """Each entry's mean and standard deviation. A spread of mere rounding error is given as 0."""
    tape = Tape(expression, [W])

    def at(points: Sequence[Array]) -> Any:
        return np.ma.masked_invalid([flatten([tape.value([point])]) for point in points])

    values = at(samples)
    nudged = at([x + _NUDGE * (other - x) for x, other in zip(samples, samples[::-1])])
    level = values.mean(axis=0).filled(0.0)
    largest = np.abs(values).max(axis=0)  # the squares of an exponential's values may overflow
    spread = ((values / largest).std(axis=0) * largest).filled(0.0)
    rounding = np.abs(nudged - values).max(axis=0).filled(0.0)
    return level, spread * (spread > np.maximum(SAME_FORMULA * np.abs(level), 10 * rounding))
