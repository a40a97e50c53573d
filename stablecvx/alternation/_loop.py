"""The one alternating loop."""

from __future__ import annotations

from collections.abc import Callable

from ..errors import SolverFailure
from ..solvers import Solvers
from ..steps import Point, Split
from ._acceleration import Accelerated
from ._monitor import MAX_ITER, REACHED, STALLED, Descent, Monitor
from ._rounds import Rounds

#: Called after each round with the point and its residual; returns True to stop.
Watcher = Callable[[Point, float], bool | None]


def descend(
    split: Split,
    solvers: Solvers,
    point: Point,
    tol: float,
    max_iter: int,
    watch: Watcher | None = None,
    final: bool = False,
    accelerate: bool = True,
) -> Descent:
    """Alternate from a feasible point. Only a round that lowers the objective is kept.

    If the result is ``final``, it is judged by the program's own expressions.
    """
    plain, monitor = Rounds(split, solvers), Monitor(split, tol, final)
    rounds = Accelerated(plain, point) if accelerate else plain
    while True:
        residual = monitor.measure(point)
        if watch is not None and watch(point, residual):
            return monitor.end(point, REACHED)
        if residual <= tol or monitor.rounds >= max_iter or monitor.stalled:
            return monitor.end(point, STALLED if monitor.stalled else MAX_ITER)
        try:
            better = rounds.take(point, monitor.precision()) or plain.settle(point)
        except SolverFailure as failure:
            if solvers.weights.options and not solvers.weights.succeeded:
                raise  # with these options it cannot solve any step
            return monitor.end(point, str(failure), failure)
        if better is None:
            return monitor.end(point, STALLED)
        point = better
