"""The four studies, as lists of cells. A cell is one training set, and every method on it."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import joblib
import numpy as np
from threadpoolctl import threadpool_limits

from .. import datasets
from ..common import Array, Location, location_and_scale
from ..datasets import STRUCTURES, Environments, Sample
from ..evaluation import evaluate
from ..io import Encoder
from ..metrics import effective_sample_size
from ._methods import fit_method
from ._runner import Cell, failure
from ._store import Row

SETTING = ["study", "problem", "n", "p", "bias"]
COLUMNS = (*SETTING, "seed", "method", "environment", "metric", "value")

_DWR = ("OLS", "Lasso", "Ridge", "IILasso", "Huber", "DWR", "DWR, two-stage", "DWR, no balance")
_CRLR = (
    *("Logistic", "Logistic, tuned", "Logistic L1", "CRLR", "CRLR, two-stage", "CRLR, no balance"),
    *("CRLR, class share", "CRLR, balance 20%", "CRLR, balance 1%"),
    *("CRLR, loose", "CRLR, loose, class share"),
)
_SRDO = ("OLS", "Lasso", "Elastic Net", "ULasso", "IILasso", "SRDO", "Decorrelator")
_REAL_REGRESSION = ("OLS", "Ridge", "Lasso", "Huber", "DWR", "DWR, two-stage", "SRDO", "DWRCV")
_REAL_CLASSIFICATION = ("Logistic", "Logistic L1", "CRLR", "CRLR, class share", "CRLRCV")

_RATES = (-3, -2.5, -2, -1.7, -1.5, -1.3, 1.3, 1.5, 1.7, 2, 2.5, 3)
_AGREEMENTS = tuple(round(0.1 * step, 1) for step in range(1, 10))
_CORRELATIONS = tuple(round(0.2 * step - 0.9, 1) for step in range(10))
_TEST_ROWS = 2000
_REAL_ROWS, _QUICK_REAL_ROWS = 4000, 400
_RARE = 0.02


@dataclass(frozen=True)
class _Test:
    X: Array
    y: Array
    environment: Array


def _score(
    methods: Sequence[str],
    X: Array,
    y: Array,
    test: _Test,
    seed: int,
    truth: Sample | None = None,
    mask: Array | None = None,
) -> list[Row]:
    rows: list[Row] = []
    fitted: dict[str, Any] = {}
    # One thread makes the numbers the same however many workers share the machine.
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # convergence and the sample size are recorded instead
        for name in methods:
            started = time.perf_counter()
            try:
                model = (
                    _Truth(truth)
                    if name == "True beta"
                    else fit_method(name, X, y, seed, mask, fitted)
                )
                fitted[name], seconds = model, time.perf_counter() - started
                rows += [{"method": name, **row} for row in _measure(model, test, truth, seconds)]
            except Exception as error:
                rows.append({"method": name, **failure(error)})
    return rows


class _Truth:
    def __init__(self, sample: Sample | None) -> None:
        assert sample is not None
        self.coef_ = sample.beta
        self.intercept_ = float(np.mean(sample.y - sample.X @ sample.beta))

    def predict(self, X: Array) -> Array:
        return X @ self.coef_ + self.intercept_


def _measure(model: Any, test: _Test, truth: Sample | None, seconds: float) -> list[Row]:
    result = evaluate(model, test.X, test.y, test.environment)
    values = {"average": result.average, "stability": result.stability, "worst": result.worst}
    values |= result.by_environment.drop(columns=["n", "rmse"]).mean().to_dict()
    if truth is not None:
        beta = np.ravel(model.coef_)
        if hasattr(model, "classes_"):  # a label fixes beta's direction, not its length
            beta = beta * np.abs(truth.beta).sum() / max(np.abs(beta).sum(), 1e-300)
        error = np.abs(beta - truth.beta)
        values["beta_error"] = error.sum()
        if not truth.stable.all():
            values |= {
                "beta_s_error": error[truth.stable].sum(),
                "beta_v_error": error[~truth.stable].sum(),
            }
    if hasattr(model, "weights_"):
        values["ess_fraction"] = effective_sample_size(model.weights_) / len(model.weights_)
    if hasattr(model, "certificate_"):
        values["converged"] = model.certificate_.converged
    if hasattr(model, "reweighted_"):
        values["reweighted"] = model.reweighted_
    rows = [
        {"metric": name, "value": float(v)} for name, v in {**values, "seconds": seconds}.items()
    ]
    each = result.by_environment["rmse"].items()
    return rows + [{"environment": str(name), "metric": "rmse", "value": v} for name, v in each]


def _simulate(
    make: Callable[..., Sample],
    n: int,
    p: int,
    bias: float,
    seed: int,
    tests: Sequence[float],
    methods: Sequence[str],
) -> list[Row]:
    train = make(n, p, bias, random_state=np.random.default_rng([seed, 0]))
    samples = [
        make(_TEST_ROWS, p, each, random_state=np.random.default_rng([seed, index]))
        for index, each in enumerate(tests, 1)
    ]
    X, y = (np.concatenate([getattr(sample, part) for sample in samples]) for part in "Xy")
    return _score(methods, train.X, train.y, _Test(X, y, np.repeat(tests, _TEST_ROWS)), seed, train)


def _simulated(
    study: str,
    problem: str,
    make: Callable[..., Sample],
    setting: tuple[int, int, float],
    seed: int,
    tests: Sequence[float],
    methods: Sequence[str],
) -> Cell:
    where = {**dict(zip(("n", "p", "bias"), setting)), "seed": seed}
    arguments = {"make": make, **where, "tests": tests, "methods": methods}
    return Cell(_simulate, {"study": study, "problem": problem, **where}, arguments, methods)


def dwr_cells(quick: bool, repeats: int | None) -> list[Cell]:
    centre = (2000, 10, 1.7)
    others = [(1000, 10, 1.7), (4000, 10, 1.7), (2000, 20, 1.7), (2000, 40, 1.7)]
    others += [(2000, 10, 1.5), (2000, 10, 2.0)]
    rules = ("DWR, balance 5%", "DWR, balance 50%")
    return [
        _simulated(
            "dwr",
            f"{structure}, {outcome}",
            partial(datasets.make_selection_bias, structure=structure, outcome=outcome),
            setting,
            seed,
            _RATES,
            (*_DWR, *(rules if setting == centre else ()), "True beta"),
        )
        for setting in [centre, *([] if quick else others)]
        for outcome in ("poly", "exp")[: 1 if quick else 2]
        for structure in STRUCTURES
        for seed in range(repeats or (3 if quick else 50))
    ]


def crlr_cells(quick: bool, repeats: int | None) -> list[Cell]:
    settings = [(2000, 10, 0.85), (2000, 20, 0.85), (500, 10, 0.85), (2000, 10, 0.7)]
    return [
        _simulated(
            "crlr", "binary", datasets.make_binary_selection_bias, setting, seed, _AGREEMENTS, _CRLR
        )
        for setting in settings[: 1 if quick else None]
        for seed in range(repeats or (3 if quick else 20))
    ]


def srdo_cells(quick: bool, repeats: int | None) -> list[Cell]:
    settings = [(4000, 10, 0.8), (1000, 10, 0.8), (4000, 10, 0.5), (4000, 10, 0.9)]
    return [
        _simulated(
            "srdo",
            "collinear",
            datasets.make_collinear,
            setting,
            seed,
            _CORRELATIONS,
            (*_SRDO, *(["SRDO, authors"] if setting == settings[0] else [])),
        )
        for setting in settings[: 1 if quick else None]
        for seed in range(repeats or (3 if quick else 20))
    ]


def _real(data: Environments, most_rows: int, seed: int) -> list[Row]:
    """Train on a sample of the training environment, and test on all the others."""
    inside = (data.environment == data.train).to_numpy()
    count = min(most_rows, int(0.9 * inside.sum()))
    train = np.sort(
        np.random.default_rng(seed).choice(np.flatnonzero(inside), count, replace=False)
    )
    frame = data.X.copy()
    for name in frame.select_dtypes(exclude="number"):
        shares = frame[name].iloc[train].value_counts(normalize=True)
        frame[name] = frame[name].where(frame[name].isin(shares.index[shares >= _RARE]), "(rare)")
    encoder = Encoder.fit(frame.iloc[train])
    X, y = encoder.transform(frame)[0].to_numpy(), data.y.to_numpy()
    location, scale = location_and_scale(X[train])
    X, methods = (X - location) / scale, _REAL_CLASSIFICATION
    if data.y.nunique() > 2:
        y, methods = (y - y[train].mean()) / y[train].std(), _REAL_REGRESSION  # type: ignore[assignment]
    test = _Test(X[~inside], y[~inside], data.environment.to_numpy()[~inside])
    rows = _score(methods, X[train], y[train], test, seed, mask=encoder.balance_mask)
    return [{"n": count, "p": X.shape[1], **row} for row in rows]


def real_cells(quick: bool, repeats: int | None, folder: Location) -> list[Cell]:
    houses = datasets.load_king_county(folder)
    sets = {
        "King County, price": houses,
        "King County, log price": replace(houses, y=np.log(houses.y)),
        "Bike sharing": datasets.load_bike_sharing(folder),
        "Wine": datasets.load_wine_quality(folder),
        "Heart disease": datasets.load_heart_disease(folder),
        "Student": datasets.load_student(folder),
        "Adult": datasets.load_adult(folder),
    }
    most_rows = _QUICK_REAL_ROWS if quick else _REAL_ROWS
    return [
        Cell(
            _real,
            {"study": "real", "problem": name, "seed": seed},
            {"data": data, "most_rows": most_rows, "seed": seed},
            [most_rows, joblib.hash(data.y.to_numpy())],
        )
        for name, data in list(sets.items())[: 5 if quick else None]
        for seed in range(repeats or (1 if quick else 3))
    ]
