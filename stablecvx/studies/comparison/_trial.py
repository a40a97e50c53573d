"""One solver on one problem: what it is asked for, how it is timed, and how it is checked."""

from __future__ import annotations

import contextlib
import json
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import psutil
from sklearn.base import clone

from ..._common import Array
from ..._engine import Work, route, takes_bounds, takes_steps
from ...datasets import make_selection_bias
from ...errors import UnsupportedError
from ...estimators import DWR, Arguments, PenalizedCRLR, PenalizedDWR, claimed, was_standardized
from ...programs import DWRProgram
from ...solvers import LEVELS, Level, solve_step
from ..running import (
    UNTIMED,
    Deadline,
    Row,
    Stopped,
    describe_machine,
    failure,
    isolated,
    timed_out,
)
from ._entries import Entry
from ._instances import Instance
from ._own_problems import Alternation

_REFERENCE_ACCURACY = 1e-10
_MOST_TIGHTENINGS = 3
#: Seconds on top of the time limit for the warm-up, in which a solver's library is loaded.
_LOADING = 5.0
_REPORTED = ("compile_time", "solve_time", "cpu_time")


@dataclass(frozen=True)
class Trial:
    instance: Instance
    entry: Entry
    level: Level
    warm_start: bool
    kinds: tuple[str, ...]
    repeats: int
    time_limit: float

    @property
    def options(self) -> dict[str, Any]:
        cold = {} if self.warm_start else {"warm_start": False}
        return self.entry.options_for(self.instance.estimator) | cold

    def part(self, kind: str) -> Row:
        """What every row of this kind says, whether or not the solve succeeds."""
        own = kind == "fit" and self.level.name
        return {
            "kind": kind,
            "seed": self.instance.seed,
            "accuracy": self.instance.estimator.accuracy if own else self.level.accuracy,
            "solver_name": self.entry.name,
            "warm_start": kind == "fit" and bool(self.options.get("warm_start", True)),
            "time_limit": self.time_limit,
            "claimed": False,
            "verified": False,
        }


def run_trial(trial: Trial, memory_limit: float) -> list[Row]:
    """A row for each solve. The first failure of a kind ends that kind, and no other."""
    rows, machine = [], describe_machine()
    for kind in trial.kinds:
        part = {**trial.part(kind), "machine": machine}
        try:
            route(trial.entry.solver)
        except ValueError as error:
            rows.append(part | failure(str(error), "missing"))
            continue
        try:
            for row in isolated(partial(_measure, trial, kind), memory_limit):
                rows.append(part | row)
        except Stopped as stop:
            rows.append(part | failure(str(stop), stop.status))
    return rows


# The rest runs in the child, which keeps the last instance's preparations for the next solver.

_KEPT: dict[Any, Any] = {}
_WARM: set[str] = set()


def _kept(instance: Instance, name: str, make: Callable[[], Any]) -> Any:
    key = instance.problem, instance.n, instance.p, instance.seed, instance.digest
    if _KEPT.get("instance") != key:
        _KEPT.clear()
        _KEPT["instance"] = key
    if name not in _KEPT:
        _KEPT[name] = make()
    return _KEPT[name]


def _measure(trial: Trial, kind: str) -> Iterator[Row | Deadline]:
    limit = Deadline(trial.time_limit, "The solve")
    if trial.entry.name not in _WARM:
        yield Deadline(trial.time_limit + _LOADING, "A tiny problem")
        _warm_up(trial)
        yield UNTIMED
    repeat, tightenings = 0, 0
    try:
        while repeat < trial.repeats:
            accuracy = float(f"{trial.level.accuracy / 10**tightenings:.12g}")
            solve, check = _fit(trial) if kind == "fit" else _step(trial, kind, accuracy)
            yield limit
            started = time.perf_counter()
            result = solve()
            seconds = time.perf_counter() - started
            yield UNTIMED
            if seconds > limit.seconds:
                yield failure(str(timed_out(limit)), "timeout")
                return
            row = {"repeat": repeat, **check(result, seconds)}
            del result, solve, check
            too_rough = kind != "fit" and row["claimed"] and not row["verified"] and not repeat
            if too_rough and trial.level.name and tightenings < _MOST_TIGHTENINGS:
                tightenings += 1
            else:
                repeat += 1
                yield row
    except UnsupportedError as error:
        yield failure(str(error), "unsupported")
    except Exception as error:
        yield failure(error)


def _warm_up(trial: Trial) -> None:
    """Pay for imports and caches. The real attempts report any failure."""
    _WARM.add(trial.entry.name)
    small, solver = make_selection_bias(30, 6, random_state=0), trial.entry.solver
    X, y = small.X[:, :2], small.y
    with contextlib.suppress(Exception):
        DWR(max_iter=2).fit(X, y)
        if takes_steps(solver):
            step = DWRProgram(X, y, lambda2=1.0, lambda3=1.2).weight_step([1, 1], np.ones(len(y)))
            solve_step(step, solver, accuracy=LEVELS["low"].accuracy, **trial.options)
        elif takes_bounds(solver):
            DWR(solver=solver, solver_options=trial.options, max_iter=2).fit(X, y)


Timed = tuple[Callable[[], Any], Callable[[Any, float], Row]]


def _step(trial: Trial, kind: str, accuracy: float) -> Timed:
    """A new problem each time, so that no solve starts from an earlier one's answer."""
    instance, level = trial.instance, trial.level
    step = _kept(instance, "stepper", instance.stepper)
    reference, problem = _kept(instance, kind, lambda: optimum_of(step(kind))), step(kind)

    def check(report: Any, seconds: float) -> Row:
        violation = problem.violation()
        gap = abs(report.value - reference) / max(abs(reference), 1e-300)
        work = Work(
            1, **{name: getattr(report, name) for name in vars(Work()) if hasattr(report, name)}
        )
        return {
            "accuracy": accuracy,
            "claimed": report.claimed,
            "verified": level.accepts(violation, gap),
            "objective": report.value,
            "violation": violation,
            "optimality": gap,
            **{name: getattr(report, name) for name in _REPORTED},
            **work.row(),
        }

    options = {"accuracy": accuracy, **trial.options}
    return partial(solve_step, problem, trial.entry.solver, **options), check


def optimum_of(problem: Any) -> float:
    """A lower bound from duality, where DUAL gives one, or else the value of a tight solve."""
    value = solve_step(problem, "auto", accuracy=_REFERENCE_ACCURACY).value
    bound = getattr(problem, "lower_bound", -math.inf)
    return bound if math.isfinite(bound) else value


def _with_numbers_for_bounds(instance: Instance, X: Array, y: Array) -> Any:
    """Each solver would choose slightly other automatic bounds, and so solve another program."""
    estimator = instance.estimator
    if isinstance(estimator, Alternation) or not Arguments.of(estimator).bounds()[1]:
        return estimator
    chosen = instance.plain().fit(X, y)
    return clone(estimator).set_params(**chosen.bounds_ | {"standardize": was_standardized(chosen)})


def _estimator(trial: Trial, X: Array, y: Array) -> Any:
    instance, level, solver = trial.instance, trial.level, trial.entry.solver
    estimator = clone(_kept(instance, "posed", lambda: _with_numbers_for_bounds(instance, X, y)))
    options = {trial.entry.name: trial.options}
    if not (takes_bounds(solver) or isinstance(estimator, Alternation)):
        # The penalised form is given the multipliers at which it has the same solution.
        constrained = _kept(instance, "constrained", lambda: instance.plain().fit(X, y))
        kind = PenalizedDWR if isinstance(constrained, DWR) else PenalizedCRLR
        estimator = clone(kind.from_constrained(constrained))
    elif estimator.beta_solver is not None:
        other = Entry("", estimator.beta_solver, {})
        options = {other.name: other.options_for(estimator)} | options
    if level.name == "low":
        estimator.set_params(tol=max(estimator.tol, level.optimality))
    accuracy = trial.part("fit")["accuracy"]
    return estimator.set_params(solver=solver, solver_options=options, accuracy=accuracy)


def _fit(trial: Trial) -> Timed:
    instance, by_hand = trial.instance, isinstance(trial.instance.estimator, Alternation)
    # CVXPY keeps what it has worked out on an expression, so each solve gets a new problem.
    X, y = instance.data() if by_hand else _kept(instance, "data", instance.data)
    estimator = _estimator(trial, X, y)
    with contextlib.suppress(OSError), open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")  # forget what the earlier work took
    baseline = psutil.Process().memory_info().rss - (0 if by_hand else X.nbytes)
    used = time.process_time()

    def check(model: Any, seconds: float) -> Row:
        history, certificate = model.history_, model.certificate_
        compiling, steps = history["compile_time"].sum(), history["steps"].sum()
        clock = (history["compile_time"] + history["solve_time"]).cumsum()
        trace = np.column_stack([clock, history["kkt_residual"].clip(upper=1e9)])[:1000]
        last = history[history["iterations"] > 0].tail(1).to_dict("records") or [{}]
        qps = (history["qps_per_step"] * history["steps"]).sum()
        return {
            "cpu_time": time.process_time() - used,
            "claimed": model.result_.claimed if by_hand else claimed(model),
            "verified": certificate.converged,
            "objective": model.objective_,
            "start_objective": history["objective"].iloc[0],
            "scope": certificate.scope,
            "penalised": isinstance(model, PenalizedDWR | PenalizedCRLR),
            "violation": certificate.max_violation,
            "optimality": certificate.kkt_residual,
            "compile_time": compiling,
            "solve_time": seconds - compiling,
            "rounds": model.n_iter_,
            **history[["steps", "iterations", "retries"]].sum().to_dict(),
            "qps_per_step": qps / steps if qps else math.nan,
            **{x: last[0].get(x) for x in ("primal_residual", "dual_residual", "settings")},
            "peak_bytes": _peak_bytes() - baseline,
            "trace": json.dumps([[float(f"{value:.4g}") for value in pair] for pair in trace]),
            "gram_time": math.nan if by_hand else _gram_pass(X),
        }

    return partial(estimator.fit, X, y), check


def _peak_bytes() -> float:
    try:
        with open("/proc/self/status") as status:
            return 1024.0 * next(int(line.split()[1]) for line in status if "VmHWM" in line)
    except OSError:
        return math.nan


def _gram_pass(X: Array) -> float:
    w, times = np.random.default_rng(0).random(len(X)), []
    for _ in range(5):
        started = time.perf_counter()
        X.T @ (X * w[:, None])
        times.append(time.perf_counter() - started)
    return float(np.median(times))
