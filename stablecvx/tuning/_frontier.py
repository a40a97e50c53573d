"""The least imbalance that is found at each dispersion."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace

from .._engine import Settings, row_threads
from ..estimators import engine_for, uniform_imbalance
from ..programs import Program

#: An imbalance below this fraction of that at uniform weights is as good as 0.
_ENOUGH = 1e-6
#: Each point is refined until a round gains less than this fraction.
_TOL = 1e-3


def least_imbalances(
    program: Program, settings: Settings, dispersions: Iterable[float]
) -> Iterator[float]:
    """``dispersions`` rise, and are relative to that of uniform weights. NaN marks one too low."""
    balance = program.bound_for("balance")
    settings = replace(settings, scheme="joint", beta_solver=None)
    program.set_bounds(**dict.fromkeys(filter(program.is_open, program.bounds), math.inf))
    program.set_bounds(**{balance: _ENOUGH * uniform_imbalance(program) or _ENOUGH})
    with row_threads():
        form = program.reader.read_problem(program.first_stage())
        frontier = engine_for(program, weights_only=True).frontier(form, settings)
        limit, point = form.limit(balance), None
        for cap in dispersions:
            if (point := point or frontier.most_uniform_within(cap)) is None or limit is None:
                yield 0.0 if limit is None else math.nan
                continue
            enough = {**frontier.bounds, balance: _ENOUGH * frontier.most_uniform.value(limit.term)}
            point = frontier.least_imbalance(cap, point, enough, _TOL).point
            yield point.value(limit.term) ** (0.5 if limit.rooted else 1.0)
