"""What a solver did, as opposed to what it found."""

from __future__ import annotations

import json
import math
from dataclasses import dataclass, field
from typing import Any

#: The columns that `Work.row` fills.
WORK_COLUMNS = (
    *("steps", "iterations", "qps_per_step", "retries"),
    *("primal_residual", "dual_residual", "settings"),
)


@dataclass
class Work:
    """The residuals are the largest that the solver reported, in its own scaling.

    ``settings`` are the last that it was given for a weight step, or failing that for any other.
    """

    steps: int = 0
    iterations: int = 0
    qps: int = 0
    retries: int = 0
    primal_residual: float = math.nan
    dual_residual: float = math.nan
    settings: dict[str, Any] = field(default_factory=dict)

    def report(self, primal: float, dual: float) -> None:
        self.primal_residual = _larger(self.primal_residual, primal)
        self.dual_residual = _larger(self.dual_residual, dual)

    def add(self, other: Work) -> None:
        self.steps += other.steps
        self.iterations += other.iterations
        self.qps += other.qps
        self.retries += other.retries
        self.report(other.primal_residual, other.dual_residual)
        self.settings = self.settings or other.settings

    def row(self) -> dict[str, Any]:
        values = {
            **vars(self),
            "qps_per_step": self.qps / self.steps if self.qps else math.nan,
            "settings": json.dumps(self.settings, sort_keys=True, default=repr),
        }
        return {name: values[name] for name in WORK_COLUMNS}


def _larger(first: float, second: float) -> float:
    return first if math.isnan(second) or first > second else float(second)
