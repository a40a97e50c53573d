"""A convex function with kinks, which a step keeps while it linearises what is inside."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise

import cvxpy as cp
import numpy as np

from ..._common import Array
from ..autodiff import Tape, flatten, swap, unflatten
from ..boundary import Node


class Outer:
    """``expression`` is convex in its ``variables``, whose entries are ``sizes`` times one vector.

    Its largest entry, or 0 if that is more, takes the place of a norm of that vector.
    """

    def __init__(self, expression: Node, variables: Sequence[cp.Variable], sizes: Array) -> None:
        self._expression, self._variables, self._sizes = expression, variables, sizes
        self._tape = Tape(cp.pos(cp.max(expression)), variables)

    def value(self, entries: Array) -> float:
        return self._tape.value(unflatten(self._sizes * entries, self._variables)).item()

    def slopes(self, entries: Array) -> Array:
        """A subgradient."""
        values = self._tape.forward(unflatten(self._sizes * entries, self._variables))
        return self._sizes * np.nan_to_num(flatten(self._tape.gradient(values)))

    def of(self, entries: Node) -> Node:
        """The expression, as a function of another that has those entries."""
        entries = cp.multiply(self._sizes, entries)
        ends = pairwise([0, *accumulate(variable.size for variable in self._variables)])
        parts = [cp.reshape(entries[a:b], x.shape, "F") for x, (a, b) in zip(self._variables, ends)]
        return cp.pos(swap(self._expression, self._variables, parts))
