"""The record of a fit, round by round."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from ..common import Progress
from ..solvers import WORK_COLUMNS, Solvers
from ..steps import Point, SquaredNorm, Tape, Task
from ._certificate import check
from ._stationarity import Stationarity

#: Those that every history has.
COLUMNS = ("objective", "kkt_residual", "compile_time", "solve_time", "cpu_time", *WORK_COLUMNS)


class History:
    """A column for each of ``terms``, and for each other constraint the certificate's value.

    The first round's times and counts include the search for a feasible start.
    """

    def __init__(self, solvers: Solvers, terms: Mapping[str, Any]) -> None:
        self._solvers, self._terms = solvers, terms
        self._rows: list[dict[str, Any]] = []
        self._tapes: dict[int, Tape] = {}
        self._clock, self._compiled = time.perf_counter(), solvers.compile_time
        self._used = time.process_time()

    def record(self, task: Task, point: Point, residual: float) -> None:
        values = self._values(task, point)
        now, used, compiled = time.perf_counter(), time.process_time(), self._solvers.compile_time
        self._rows.append(
            {
                "objective": task.objective(point) + task.constant,
                **values,
                "kkt_residual": residual,
                "compile_time": compiled - self._compiled,
                "solve_time": now - self._clock - (compiled - self._compiled),
                "cpu_time": used - self._used,
                **self._solvers.take_work().row(),
            }
        )
        self._clock, self._used, self._compiled = now, used, compiled
        Progress.tick("alternating", residual)

    def _values(self, task: Task, point: Point) -> dict[str, float]:
        variables, inputs = task.inputs(point)

        def evaluate(expression: Any) -> np.ndarray:
            if id(expression) not in self._tapes:
                self._tapes[id(expression)] = Tape(expression, variables)
            return self._tapes[id(expression)].value(inputs)

        values = {}
        for name in {**self._terms, **task.constraints}:
            constraint: Any = task.constraints.get(name)
            limit = task.limit(name)
            printed = constraint is None or constraint.args[0] is self._terms.get(name)
            if printed and limit and isinstance(limit.term, SquaredNorm) and not limit.rooted:
                values[name] = point.value(limit.term)  # which spares a pass over X
            elif printed:
                values[name] = evaluate(self._terms[name]).item()
            else:
                values[name] = check(constraint, list(map(evaluate, constraint.args)))[0].value
        return values

    def take(self, task: Task, state: Stationarity) -> pd.DataFrame:
        """The rounds recorded since the last call. ``state`` is the verdict on the last one."""
        rows, self._rows = self._rows, []
        rows[-1] |= {"objective": state.objective + task.constant, "kkt_residual": state.residual}
        index = pd.RangeIndex(1, len(rows) + 1, name="round")
        return pd.DataFrame({name: [row[name] for row in rows] for name in rows[0]}, index)
