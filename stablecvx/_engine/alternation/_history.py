"""The record of a fit, round by round."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..._common import Array, Progress
from ..autodiff import Tape
from ..boundary import Equality, Inequality, Node
from ..certificate import check
from ..form import Form, Point, unused_name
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

    def __init__(
        self, form: Form, solvers: Solvers, terms: Mapping[str, Node], stopwatch: Stopwatch
    ) -> None:
        self._form, self._solvers, self._terms, self._stopwatch = form, solvers, terms, stopwatch
        self._columns = {
            name: unused_name(name, _COLUMNS) for name in {**terms, **form.constraints}
        }
        #: The loop has already evaluated these expressions, which spares a pass over the data.
        self._known = {id(limit.expression): limit.term for limit in form.limits}
        self._rows: list[dict[str, Any]] = []
        self._tapes: dict[int, Tape] = {}

    def record(self, point: Point, residual: float) -> None:
        values = {column: self._value(name, point) for name, column in self._columns.items()}
        work = self._solvers.take_work()
        self._rows.append(
            {
                "objective": self._form.objective(point).value + self._form.constant,
                **values,
                "kkt_residual": residual,
                **self._stopwatch.lap(work.compile_time),
                **work.row(),
                **{name: getattr(work, name) for name in _HELP},
            }
        )
        Progress.tick("alternating", residual)

    def _value(self, name: str, point: Point) -> float:
        constraint: Any = self._form.constraints.get(name)
        if constraint is None or constraint.args[0] is self._terms.get(name):
            return float(self._evaluate(self._terms[name], point).item())
        sides = [self._evaluate(side, point) for side in constraint.args]
        if isinstance(constraint, Inequality | Equality) and constraint.size == 1:
            return float(sides[0].item())
        return check(self._form.gauge(name, point), sides)[0].value

    def _evaluate(self, expression: Node, point: Point) -> Array:
        if id(expression) in self._known:
            return np.array(point.value(self._known[id(expression)]))
        if id(expression) not in self._tapes:
            self._tapes[id(expression)] = Tape(expression, self._form.variables)
        return self._tapes[id(expression)].value(self._form.values(point))

    def table(self, verdict: Stationarity) -> pd.DataFrame:
        """The last round has the figures of the ``verdict`` on it."""
        rows = self._rows
        rows[-1] |= {
            "objective": verdict.objective + self._form.constant,
            "kkt_residual": verdict.residual,
        }
        index = pd.RangeIndex(1, len(rows) + 1, name="round")
        return pd.DataFrame({name: [row[name] for row in rows] for name in rows[0]}, index)
