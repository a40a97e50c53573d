"""How to solve a program, as opposed to which program to solve."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..._common import check_count
from ..solvers import DEFAULT_ACCURACY, SolverLike, name_of, takes_steps


@dataclass(frozen=True)
class Settings:
    scheme: str = "joint"
    solver: SolverLike = "auto"
    beta_solver: SolverLike | None = None
    solver_options: Mapping[str, Any] | None = None
    accuracy: float = DEFAULT_ACCURACY
    tol: float = 1e-5
    max_iter: int = 500
    n_restarts: int = 0
    random_state: Any = None
    verbose: bool = False
    accelerate: bool = True

    def __post_init__(self) -> None:
        if self.scheme not in ("joint", "two_stage"):
            raise ValueError(f"scheme must be 'joint' or 'two_stage'; got {self.scheme!r}.")
        for name in ("tol", "accuracy"):
            value = getattr(self, name)
            if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
                raise ValueError(f"{name} must be a number in the range (0, 1); got {value!r}.")
        check_count("max_iter", self.max_iter, 1)
        check_count("n_restarts", self.n_restarts, 0)
        if not (self.solver_options is None or isinstance(self.solver_options, Mapping)):
            raise ValueError(f"solver_options must be a dict; got {self.solver_options!r}.")
        if self.scheme == "two_stage" and self.n_restarts:
            raise ValueError("n_restarts applies to scheme='joint' only.")
        if self.scheme == "two_stage" and not takes_steps(self.solver):
            raise ValueError(
                f"{name_of(self.solver)} does not solve step by step, so it cannot take "
                "scheme='two_stage'."
            )
