"""The record of a fit, round by round, and its progress bar."""

from __future__ import annotations

import time
from collections.abc import Mapping

import numpy as np
import pandas as pd
from tqdm import tqdm

from ..programs import Program
from ._task import Point, Task


class History:
    """The first round's times include the search for a feasible start."""

    def __init__(self, program: Program, verbose: bool) -> None:
        self._program = program
        self._rows: list[dict[str, float]] = []
        self._clock, self._compiled = time.perf_counter(), 0.0
        self._bar = tqdm(desc="feasible start", unit=" rounds") if verbose else None

    def tick(self, point: Point, residual: float) -> None:
        """Show progress without recording a round."""
        if self._bar is not None:
            self._bar.set_postfix(kkt_residual=f"{residual:.1e}", refresh=False)
            self._bar.update()

    def record(self, task: Task, point: Point, residual: float) -> None:
        program, terms = self._program, dict(task.terms(point))
        if task.balance is not program._balance:  # the task has dropped the term
            with np.errstate(invalid="ignore", divide="ignore"):
                terms["balance"] = program._balance.value(program._balance.moments(point.w))
        now, compiled = time.perf_counter(), task.compile_time
        self._rows.append(
            {
                "objective": task.objective(point) * program._objective_unit,
                **printed(program, terms),
                "kkt_residual": residual,
                "compile_time": compiled - self._compiled,
                "solve_time": now - self._clock - (compiled - self._compiled),
            }
        )
        self._clock, self._compiled = now, compiled
        if self._bar is not None:
            self._bar.set_description("alternating", refresh=False)
        self.tick(point, residual)

    def take(self) -> pd.DataFrame:
        """The rounds recorded since the last call."""
        rows, self._rows = self._rows, []
        return pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1, name="round"))

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def printed(program: Program, terms: Mapping[str, float]) -> dict[str, float]:
    """Terms by role, as the paper names and scales them."""
    roles = program._roles.items()
    return {name: terms[role] * program._unit(role) for name, role in roles if role in terms}
