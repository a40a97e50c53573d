"""How to solve a program, as opposed to which program to solve."""

from __future__ import annotations

import numbers
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..programs import Program
from ..programs._limits import Limits
from ..solvers._registry import DEFAULT_ACCURACY, choose, make_solver
from ._task import Task

WHOLE_METHODS = ("IPOPT", "GRADIENT")  # these do not alternate over convex steps


@dataclass(frozen=True)
class Rule:
    """Other values for a program's ``_share`` and ``_room``, which set its automatic bounds."""

    share: float | None = None
    room: float | None = None


@dataclass(frozen=True)
class Settings:
    scheme: str = "joint"
    solver: str = "auto"
    beta_solver: str | None = None
    solver_options: Mapping[str, Any] | None = None
    accuracy: float = DEFAULT_ACCURACY
    tol: float = 1e-5
    max_iter: int = 500
    n_restarts: int = 0
    random_state: Any = None
    verbose: bool = False
    rule: Rule = Rule()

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

    def task(self, program: Program, limits: Limits, balanced: bool) -> tuple[Task, str]:
        """The task with its solvers, and their name for ``solver_``."""
        balance = program._balance if balanced else program._balance.without_pairs()
        own = any(program._own.values())
        name = str(self.solver).upper()
        if name != "GRADIENT":
            # Even with nothing to balance, a generic solver's problem grows with n.
            name = choose(self.solver, program.n, max(balance.m, program.p), own)
        if name in WHOLE_METHODS:
            if self.scheme != "joint" or self.beta_solver is not None or own:
                raise ValueError(
                    f"{name} does not solve step by step, so it takes neither "
                    "scheme='two_stage', beta_solver nor extra constraints."
                )
            if name == "GRADIENT" and self.solver_options:
                raise ValueError("GRADIENT has no solver_options.")
            weights = beta = make_solver("DUAL")  # for the start and the automatic bounds
        else:
            second = name
            if self.beta_solver is not None:
                second = choose(self.beta_solver, 0, 0, bool(program._own["beta"]))
            options = self._options_by_solver({name, second})
            weights = make_solver(name, self.accuracy, options[name])
            beta = make_solver(second, self.accuracy, options[second])
            name = name if second == name else f"{name}+{second}"
        return Task(balance, limits, program._regression, program._extra_w, weights, beta), name

    def _options_by_solver(self, names: set[str]) -> dict[str, Mapping[str, Any]]:
        options = self.solver_options or {}
        if set(options) <= names:
            return {name: options.get(name, {}) for name in names}
        if len(names) > 1:
            example = {name: {} for name in sorted(names)}  # type: ignore[var-annotated]
            raise ValueError(f"With two solvers, key solver_options by name, as in {example}.")
        return dict.fromkeys(names, options)


def check_count(name: str, value: object, least: int) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, at least {least}; got {value!r}.")
