"""Fit both methods to their papers' data, and test them where the bias changes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression

from ..datasets import Sample, make_logistic_selection_bias, make_selection_bias
from ..estimators import CRLR, DWR
from ..evaluation import evaluate
from ._shared import Arguments


def run(arguments: Arguments, notes: list[str]) -> int:
    if arguments.seed < 0:
        raise ValueError("--seed must not be negative.")
    random = np.random.default_rng(arguments.seed)
    models = {"DWR": DWR(), "OLS": LinearRegression()}
    _show(make_selection_bias, 1.7, "x9", (-3, -2, -1.3, 1.3, 2, 3), models, random)
    print("\n" + "-" * 78 + "\n")
    models = {"CRLR": CRLR(), "Logistic regression": LogisticRegression()}
    kdd = partial(make_logistic_selection_bias, protocol="published")
    _show(kdd, 0.75, "x12 to x19", (0.1, 0.3, 0.5, 0.7, 0.9), models, random)
    return 0


def _show(
    make: Callable[..., Sample],
    bias: float,
    biased: str,
    rates: Sequence[float],
    models: dict[str, Any],
    random: np.random.Generator,
) -> None:
    train = make(r=bias, random_state=random)
    tests = [make(r=r, random_state=random) for r in rates]
    X, y = np.vstack([test.X for test in tests]), np.concatenate([test.y for test in tests])
    rows = {}
    for name, model in models.items():
        result = evaluate(model.fit(train.X, train.y), X, y, np.repeat(rates, len(train.y)))
        rows[name] = [*result.by_environment["rmse"], result.average, result.stability]
    causes = f"x0 to x{train.stable.sum() - 1} cause y"
    print(f"Training at the bias rate r={bias}: {causes}, and selection ties {biased} to it.\n")
    print(replace(next(iter(models.values())).summary(), warnings=[]))
    table = pd.DataFrame(rows, [*(f"r={rate}" for rate in rates), "Average", "Stability"]).T
    print(f"\nRMSE across test environments:\n{table.to_string(float_format='{:.3f}'.format)}")
