"""The record of a fit, round by round."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..._common import Progress
from ..autodiff import Tape
from ..certificate import check
from ..form import Form, Gauge, Point, unused_name
from ..kkt import Stationarity
from ..solvers import Solvers
from ..steps import WORK_COLUMNS

_TIMES, _HELP = ("compile_time", "solve_time", "cpu_time"), ("newton_steps", "corrections")
#: Those that every history has.
_COLUMNS = ("objective", "kkt_residual", *_TIMES, *WORK_COLUMNS, *_HELP)


class Stopwatch:
    """Times one round after another."""

    def __init__(self) -> None:
        self.restart()

    def restart(self) -> None:
        self._clock, self._used = time.perf_counter(), time.process_time()

    def lap(self, compile_time: float) -> dict[str, float]:
        clock, used = self._clock, self._used
        self.restart()
        solve_time, cpu_time = self._clock - clock - compile_time, self._used - used
        return {"compile_time": compile_time, "solve_time": solve_time, "cpu_time": cpu_time}


class History:
    """A column for each of ``terms``, and for each other constraint the certificate's value.

    The first round's times and counts include the search for a feasible start.
    """

    def __init__(self, solvers: Solvers, terms: Mapping[str, Any], stopwatch: Stopwatch) -> None:
        self._solvers, self._terms, self._stopwatch = solvers, terms, stopwatch
        self._rows: list[dict[str, Any]] = []
        self._tapes: dict[int, Tape] = {}
        self._gauges: dict[str, Gauge] = {}

    def record(self, form: Form, point: Point, residual: float) -> None:
        values, work = self._values(form, point), self._solvers.take_work()
        self._rows.append(
            {
                "objective": form.objective(point) + form.constant,
                **{unused_name(name, _COLUMNS): value for name, value in values.items()},
                "kkt_residual": residual,
                **self._stopwatch.lap(work.compile_time),
                **work.row(),
                **{name: getattr(work, name) for name in _HELP},
            }
        )
        Progress.tick("alternating", residual)

    def _values(self, form: Form, point: Point) -> dict[str, float]:
        variables, inputs = form.inputs(point)
        terms = {id(limit.expression): limit.term for limit in form.limits}

        def evaluate(expression: Any) -> np.ndarray:
            if id(expression) in terms:  # its value is known, which spares a pass over X
                return np.reshape(point.value(terms[id(expression)]), expression.shape)
            if id(expression) not in self._tapes:
                self._tapes[id(expression)] = Tape(expression, variables)
            return self._tapes[id(expression)].value(inputs)

        values = {}
        for name in {**self._terms, **form.constraints}:
            constraint: Any = form.constraints.get(name)
            if constraint is None or constraint.args[0] is self._terms.get(name):
                values[name] = evaluate(self._terms[name]).item()
            else:
                gauge = self._gauges[name] = self._gauges.get(name) or form.gauge(name, point)
                values[name] = check(gauge, list(map(evaluate, constraint.args)))[0].value
        return values

    def take(self, form: Form, state: Stationarity) -> pd.DataFrame:
        """The rounds recorded since the last call. ``state`` is the verdict on the last one."""
        rows, self._rows = self._rows, []
        rows[-1] |= {"objective": state.objective + form.constant, "kkt_residual": state.residual}
        index = pd.RangeIndex(1, len(rows) + 1, name="round")
        return pd.DataFrame({name: [row[name] for row in rows] for name in rows[0]}, index)
