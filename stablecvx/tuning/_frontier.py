"""The least imbalance that is found at each dispersion."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from .._engine import Settings, row_threads
from ..estimators import Arguments, engine_for, uniform_imbalance
from ..programs import Program
from ._units import program_of, uniform_dispersion

#: An imbalance below this fraction of that at uniform weights is as good as 0.
_ENOUGH = 1e-6
#: Each point is refined until a round gains less than this fraction.
_TOL = 1e-3
_FRACTIONS = (1.0, 0.98, 0.95, 0.9, 0.85, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2)


def frontier(
    estimator: Any, X: ArrayLike, ess_fractions: Sequence[float] = _FRACTIONS
) -> pd.DataFrame:
    """The least imbalance found at each effective sample size, by a local method.

    The weights keep their nominal total, and no constraint that needs y applies. Returns, by
    falling ``ess_fraction``: ``imbalance_fraction``, and the two as the estimator's bounds. Where
    ``standardize="auto"`` would scale X, a column ``standardize`` says that they are for z-scores.

    Parameters
    ----------
    estimator
        A `stablecvx.DWR` or `stablecvx.CRLR`, whose other arguments are used.
    X
        The features, of shape (n, p).
    ess_fractions
        The effective sample sizes to try, as shares of the rows.
    """
    fractions = sorted(map(float, ess_fractions), reverse=True)
    if not fractions or not all(0 < fraction <= 1 for fraction in fractions):
        raise ValueError("ess_fractions must be numbers in the range (0, 1].")
    program, scaling = program_of(estimator, X, nominal_total=True)
    balance, dispersion = map(program.bound_for, ("balance", "dispersion"))
    program.extra_constraints.pop("class_share", None)
    unit, start = uniform_dispersion(program), uniform_imbalance(program)
    caps = 1 / np.array(fractions)
    values = np.array(list(_least_imbalances(program, Arguments.of(estimator).settings(), caps)))
    columns = {"ess_fraction": fractions, "imbalance_fraction": values / (start or np.inf)}
    return pd.DataFrame({**columns, balance: values, dispersion: unit * caps, **scaling})


def _least_imbalances(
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
