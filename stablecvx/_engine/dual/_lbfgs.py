"""L-BFGS, on top of an approximation to the dual function's inverse Hessian."""

from __future__ import annotations

from abc import abstractmethod
from collections import deque
from collections.abc import Sequence

from ..._common import Array
from ._cholesky import Solve
from ._dual_function import DualFunction, DualPoint

#: A step in the multipliers, the change in the gradient, and one over their product.
SecantPair = tuple[Array, Array, float]


class Preconditioner:
    """A preconditioner, which L-BFGS corrects with the last few secants."""

    #: Only the whole Hessian knows how flat the dual function is along y itself.
    is_whole_hessian = False
    _MEMORY = 8

    def __init__(self) -> None:
        self._secants: deque[SecantPair] = deque(maxlen=self._MEMORY)

    @abstractmethod
    def direction(self, dual: DualFunction, point: DualPoint, gradient: Array, slow: bool) -> Array:
        """A descent direction. ``slow`` says that the last one made poor progress."""

    def begin_step(self, iterations: int) -> None:
        """The last step took this many."""

    def forget(self) -> None:
        self._secants.clear()

    def learn(self, s: Array, change: Array, before: Array, after: Array) -> None:
        """From a step, the change in the gradient, and the weights at its two ends."""
        if (product := float(s @ change)) > 0:
            self._secants.append((s, change, 1 / product))


def two_loops(secants: Sequence[SecantPair], solve: Solve, gradient: Array) -> Array:
    """L-BFGS's direction, where ``solve`` is its first inverse Hessian."""
    q, alphas = gradient.copy(), []
    for s, change, rho in reversed(secants):
        alphas.append(rho * (s @ q))
        q -= alphas[-1] * change
    q = solve(q)
    for (s, change, rho), alpha in zip(secants, reversed(alphas)):
        q += (alpha - rho * (change @ q)) * s
    return -q
