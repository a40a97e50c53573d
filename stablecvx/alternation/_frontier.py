"""The least imbalance that is found at each dispersion."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from ..programs import Program
from ..solvers import row_threads
from ._bounds import PROVISIONAL
from ._settings import Settings
from ._start import Search

#: An imbalance below this fraction of that at uniform weights is as good as 0.
_ENOUGH = 1e-6
#: Each point is refined until a round gains less than this fraction.
_TOL = 1e-3


def least_imbalances(
    program: Program, settings: Settings, dispersions: Iterable[float]
) -> Iterator[float]:
    """``dispersions`` rise, and are relative to that of uniform weights. NaN marks one too low."""
    balance = program.bound_for("balance")
    program.set_bounds(**{balance: PROVISIONAL})
    task = program.derive()
    task = task.weights_only(list(task.limits))
    solvers = replace(settings, scheme="joint", beta_solver=None).solvers(task)
    with row_threads():
        task = solvers.accelerate(task)
        search, limit, point = Search(task, solvers), task.limit(balance), None
        for cap in dispersions:
            if (point := point or search.plainest_within(cap)) is None or limit is None:
                yield 0.0 if limit is None else math.nan
                continue
            enough = {**search.bounds, balance: _ENOUGH * search.plainest.value(limit.term)}
            point = search.least_imbalance(cap, point, enough, _TOL)[0]
            yield point.value(limit.term) ** (0.5 if limit.rooted else 1.0)
