"""One solver on one problem. ``main`` is the child process of a comparison."""

from __future__ import annotations

import contextlib
import json
import math
import pickle
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone

from ..common import Array
from ..datasets import make_binary_selection_bias, make_selection_bias
from ..estimators import DWR, Arguments, PenalizedCRLR, PenalizedDWR, claimed
from ..solvers import solve_step, takes_bounds, takes_steps
from ..steps import FEASIBILITY, violation_of
from ._runner import failure
from ._store import Row

CASE = ["problem", "n", "p", "accuracy"]
KINDS = ("beta_step", "weight_step", "fit")
_OPTIMALITY = 1e-5  # the relative gap within which a step counts as solved
_REFERENCE_ACCURACY = 1e-10
_MOST_STEP_ENTRIES = 5e6  # the independent check of a step needs its lifted matrix
_MOST_SELECTED = 40  # features; with more, hardly any row survives selection


@dataclass(frozen=True)
class Trial:
    """``X`` and ``y`` are None for generated data of the given size."""

    estimator: Any
    X: Array | None
    y: Array | None
    n: int
    p: int
    solver: str
    accuracy: float
    repeats: int
    kinds: tuple[str, ...]

    def data(self) -> tuple[Array, Array]:
        if self.X is not None and self.y is not None:
            return self.X, self.y
        if not isinstance(self.estimator, DWR):
            sample = make_binary_selection_bias(self.n, self.p, random_state=0)
            return sample.X, sample.y
        sample = make_selection_bias(self.n, min(self.p, _MOST_SELECTED), random_state=0)
        if self.p <= _MOST_SELECTED:
            return sample.X, sample.y
        more = np.random.default_rng(1).standard_normal((self.n, self.p - _MOST_SELECTED))
        return np.hstack([sample.X, more]), sample.y


def applicable(kinds: tuple[str, ...], solver: str, n: int, p: int) -> tuple[str, ...]:
    steps = takes_steps(solver) and n * p * p <= _MOST_STEP_ENTRIES
    return tuple(kind for kind in KINDS if kind in kinds and (steps or kind == "fit"))


def _peak_bytes() -> float:
    try:
        with open("/proc/self/status") as status:
            return 1024.0 * next(int(line.split()[1]) for line in status if "VmHWM" in line)
    except OSError:
        return math.nan


def _steps(trial: Trial, X: Array, y: Array, kind: str) -> Iterator[Row]:
    """The first step of its kind that a fit would take, judged by CVXPY and by a reference."""
    plain = {"solver": "auto", "beta_solver": None, "solver_options": None, "n_restarts": 0}
    start = clone(trial.estimator).set_params(scheme="two_stage", **plain).fit(X, y)
    arguments = Arguments.of(start)
    data, target = arguments.scaled(X), y if isinstance(start, DWR) else y == start.classes_[1]
    program = arguments.program(data, target, start.bounds_)
    if kind == "beta_step":
        problem = program.beta_step(start.weights_)
    else:
        problem = program.weight_step(np.ravel(start.coef_) * data.scale, start.weights_)
    reference = solve_step(problem, "auto", accuracy=_REFERENCE_ACCURACY).value
    if kind == "weight_step" and math.isfinite(problem.lower_bound):
        reference = problem.lower_bound
    for _ in range(trial.repeats):
        report = solve_step(problem, trial.solver, accuracy=trial.accuracy)
        violation = violation_of(problem)
        gap = abs(report.value - reference) / max(abs(reference), 1e-300)
        yield {
            "claimed": report.claimed,
            "verified": violation <= FEASIBILITY and gap <= _OPTIMALITY,
            "objective": report.value,
            "violation": violation,
            "optimality": gap,
            "compile_time": report.compile_time,
            "solve_time": report.solve_time,
        }


def _estimator(trial: Trial, X: Array, y: Array) -> Any:
    if takes_bounds(trial.solver):
        return clone(trial.estimator).set_params(solver=trial.solver, accuracy=trial.accuracy)
    # The penalised form is given the multipliers at which it has the same solution.
    constrained = clone(trial.estimator).set_params(solver="auto").fit(X, y)
    kind = PenalizedDWR if isinstance(constrained, DWR) else PenalizedCRLR
    return clone(kind.from_constrained(constrained)).set_params(solver=trial.solver)


def _fits(trial: Trial, X: Array, y: Array, baseline: float) -> Iterator[Row]:
    estimator = _estimator(trial, X, y)
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")  # forget what generating the data took
    for _ in range(trial.repeats):
        started = time.perf_counter()
        model = clone(estimator).fit(X, y)
        seconds, history = time.perf_counter() - started, model.history_
        compiling, certificate = history["compile_time"].sum(), model.certificate_
        clock = (history["compile_time"] + history["solve_time"]).cumsum()
        trace = np.column_stack([clock, history["kkt_residual"].clip(upper=1e9)])[:1000]
        row = {
            "claimed": claimed(model),
            "verified": certificate.converged,
            "objective": model.objective_,
            "violation": certificate.max_violation,
            "optimality": certificate.kkt_residual,
            "compile_time": compiling,
            "solve_time": seconds - compiling,
            "rounds": model.n_iter_,
            "peak_bytes": _peak_bytes() - baseline,
            "trace": json.dumps([[float(f"{value:.4g}") for value in pair] for pair in trace]),
        }
        del model
        yield {**row, "gram_time": _gram_pass(X)}


def _gram_pass(X: Array) -> float:
    w, times = np.random.default_rng(0).random(len(X)), []
    for _ in range(5):
        started = time.perf_counter()
        X.T @ (X * w[:, None])
        times.append(time.perf_counter() - started)
    return float(np.median(times))


def measure(trial: Trial) -> Iterator[Row]:
    """Warm up on a small problem, which pays for imports and caches, then time each kind."""
    small = make_selection_bias(60, 6, random_state=0)
    warm_up = DWR(solver=trial.solver if takes_bounds(trial.solver) else "auto", max_iter=2)
    with contextlib.suppress(Exception):  # the real attempts report any failure
        warm_up.fit(small.X[:, :3], small.y)
    baseline = _peak_bytes() - (0 if trial.X is None else trial.X.nbytes)
    X, y = trial.data()
    for kind in trial.kinds:
        rows = _fits(trial, X, y, baseline) if kind == "fit" else _steps(trial, X, y, kind)
        try:
            for repeat, row in enumerate(rows):
                yield {"kind": kind, "repeat": repeat, **row}
        except Exception as error:
            yield {"kind": kind, "claimed": False, "verified": False, **failure(error)}


def main(request: str, answer: str) -> None:
    warnings.simplefilter("ignore")
    with open(request, "rb") as file:  # written a moment ago by the parent, in its own folder
        trial = pickle.load(file)
    with open(answer, "w", encoding="utf-8") as file:
        for row in measure(trial):
            print(json.dumps(row, default=lambda value: value.item()), file=file, flush=True)
