"""The RMSEs of DWR's table, each of which is a mean over 50 test sets."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import numpy as np

from ...datasets import Sample, make_selection_bias

RATES = (-3, -2, -1.7, -1.5, -1.3, 1.3, 1.5, 1.7, 2, 3)
_TEST_SETS, _ROWS = 50, 2000


def table_figures(model: Any, p: int) -> dict[str, float]:
    """The mean over the rates, and the population's standard deviation, as in the paper."""
    curve = []
    for tests in _test_sets(p):
        errors = (np.ravel(model.predict(tests.X)) - tests.y).reshape(_TEST_SETS, _ROWS)
        curve.append(np.sqrt(np.mean(errors**2, axis=1)).mean())
    return {"average": float(np.mean(curve)), "stability": float(np.std(curve))}


@lru_cache(maxsize=1)
def _test_sets(p: int) -> list[Sample]:
    """Those of each rate, stacked. They take longer to draw than a fit, so all seeds share them."""
    return [
        make_selection_bias(
            _TEST_SETS * _ROWS, p, rate, random_state=np.random.default_rng([0, k, 1])
        )
        for k, rate in enumerate(RATES)
    ]
