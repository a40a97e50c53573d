"""Solvers by name. Nothing outside this module and ``_settings`` tests a name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import cvxpy as cp
import psutil
from cvxpy.settings import SOLVERS as _KNOWN

from ..steps import DerivedNorm, Task, on_weights
from ._conic import ConicSolver
from ._gradient import GradientSolver
from ._ipopt import IpoptSolver
from ._qp import QPSolver
from ._settings import profile_of
from .core import Solver, StepSolver, WholeSolver
from .dual import DualSolver

DEFAULT_ACCURACY = 1e-9

_FAST, _GENERAL = "DUAL", "CLARABEL"  # the two that "auto" chooses between
_WHOLE: dict[str, type[WholeSolver]] = {"IPOPT": IpoptSolver, "GRADIENT": GradientSolver}
_UNSUITED = {"SCIPY", "GLPK", "GLPK_MI", "GLOP", "PDLP", "CBC", "UNO", "DIFFCP", "ECOS_BB"}
_EXTRAS = {"ECOS": "solvers", "PIQP": "solvers", "IPOPT": "ipopt"}
#: Up to this many rows times residuals, a bare ``max_iter`` under "auto" is taken to be Clarabel's.
_CLARABEL_ENTRIES = 25_000
_BYTES_PER_ENTRY = 400  # of the matrix of moments, through CVXPY's copies and a factorisation
_BYTES_TO_FACTOR = 50  # the same, where the solver gets only an n x n factor of it
_ALWAYS_FITS = 1e8  # bytes
#: The accuracy of the solves that a certificate or a refusal rests on, whatever the user asked.
_TIGHT = 1e-10

Options = Mapping[str, Any]


@cache
def _installed() -> tuple[str, ...]:
    return tuple(name for name in cp.installed_solvers() if name not in _UNSUITED)


def available_solvers() -> list[str]:
    """The names that ``solver=`` accepts on this machine, besides ``"auto"``."""
    return [_FAST, *sorted(_installed())]


def is_known(name: str) -> bool:
    """Whether a name in capitals is a solver's, installed or not."""
    return name in (_FAST, *_WHOLE, *_KNOWN, *_EXTRAS) or name in _installed()


def takes_steps(name: object) -> bool:
    """Whether a solver works step by step, and not on the whole program."""
    return str(name).upper() not in _WHOLE


def takes_bounds(name: object) -> bool:
    """Whether a solver takes the constrained programs, and not only their penalised forms."""
    return _WHOLE.get(str(name).upper()) is not GradientSolver


def check_name(name: object) -> str:
    """The solver's name in capitals, or an error that says why it cannot be used."""
    upper = name.upper() if isinstance(name, str) else ""
    if upper == _FAST or not takes_bounds(upper) or upper in _installed():
        return upper
    choices = f"Choose 'auto' or one of {', '.join(available_solvers())}."
    if upper in _UNSUITED:
        raise ValueError(f"The solver {upper} cannot solve these programs. {choices}")
    if is_known(upper):
        hint = f" It comes with the [{_EXTRAS[upper]}] extra." if upper in _EXTRAS else ""
        raise ValueError(f"The solver {upper} is not installed.{hint} {choices}")
    raise ValueError(f"Unknown solver {name!r}. {choices}")


def _is_auto(name: object) -> bool:
    return isinstance(name, str) and name.lower() == "auto"


def _kind(name: str) -> type[StepSolver]:
    if name in _WHOLE:
        raise ValueError(f"{name} solves the whole program; it cannot be the solver of one step.")
    return DualSolver if name == _FAST else QPSolver if profile_of(name).qp_only else ConicSolver


def _residuals(task: Task) -> int:
    terms = (term.stated for _, term in task.non_convex)
    return sum(term.reduction.shape[0] for term in terms if isinstance(term, DerivedNorm))


def choose(name: object, task: Task, weights: bool, bare: Options, edited: bool = False) -> str:
    """Resolve ``"auto"`` for one step, and refuse a solver that cannot take it.

    ``bare`` has the options that are not keyed by a solver. They say which solver is meant.
    """
    automatic = _is_auto(name)
    chosen = _FAST if automatic else check_name(name)
    if automatic and bare:
        small = task.n * _residuals(task) <= _CLARABEL_ENTRIES
        chosen = _GENERAL if small or not set(bare) <= set(DualSolver.OPTIONS) else _FAST
    objection = _kind(chosen).objection(task, weights)
    if edited and chosen == _FAST:
        objection = "its parameters have been changed"
    if objection and not automatic:
        step, argument = ("weight", "solver") if weights else ("beta", "beta_solver")
        raise ValueError(
            f"{chosen} cannot take this {step} step: {objection}. Use solver='auto' or "
            f"{argument}='{_GENERAL}'."
        )
    chosen = _GENERAL if objection else chosen
    if weights and chosen != _FAST:
        _check_memory(chosen, task)
    return chosen


def _check_memory(name: str, task: Task) -> None:
    n, most = task.n, sum(term.inner.size for _, term in task.non_convex)
    if n * most * _BYTES_PER_ENTRY <= _ALWAYS_FITS:
        return
    pairs, present = _residuals(task), psutil.virtual_memory().total
    needed = n * pairs * _BYTES_PER_ENTRY
    if takes_steps(name) and all(on_weights(limit) for limit, _ in task.non_convex):
        needed = n * pairs * _BYTES_TO_FACTOR + n * n * _BYTES_PER_ENTRY
    if needed > present:
        raise ValueError(
            f"{name} needs the lifted matrix of {pairs:,} pairs x {n:,} rows, about "
            f"{needed / 1e9:,.0f} GB to solve with, and this machine has {present / 1e9:.0f} "
            "GB. Use solver='DUAL', which never forms it but takes no extra constraints."
        )


def make_solver(name: str, accuracy: float, options: Options) -> StepSolver:
    return _kind(name)(name, accuracy, options)


def tight_solver() -> ConicSolver:
    """A solver that takes any convex step, and that the user's options do not reach."""
    return ConicSolver(_GENERAL, _TIGHT, {})


def split_options(options: Options | None) -> tuple[dict[str, Options], dict[str, Any]]:
    """The options that are keyed by a solver's name, and the rest."""
    keyed, bare = {}, {}
    for key, value in (options or {}).items():
        if isinstance(value, Mapping) and is_known(str(key).upper()):
            keyed[key.upper()] = value
        else:
            bare[key] = value
    return keyed, bare


@dataclass(frozen=True)
class Solvers:
    """The solvers of one fit. With a ``whole`` method, the other two find its start."""

    weights: StepSolver
    coefficients: StepSolver
    whole: WholeSolver | None = None

    @classmethod
    def assign(
        cls,
        task: Task,
        solver: object = "auto",
        beta_solver: object = None,
        accuracy: float = DEFAULT_ACCURACY,
        options: Options | None = None,
    ) -> Solvers:
        keyed, bare = split_options(options)
        if not takes_steps(solver):
            name = check_name(solver)
            if beta_solver is not None:
                raise ValueError(f"{name} does not solve step by step, so it takes no beta_solver.")
            whole = _WHOLE[name](name, accuracy, {**_only({name}, keyed).get(name, {}), **bare})
            whole.check(task)
            if takes_bounds(name):
                _check_memory(name, task)
            steps = cls.assign(task)
            return cls(steps.weights, steps.coefficients, whole)
        asked = solver, solver if beta_solver is None else beta_solver
        names = [choose(asked[0], task, True, bare)] * 2
        if task.coefficients is not None:
            names[1] = choose(asked[1], task, False, bare)
        if bare and names[0] != names[1]:
            if beta_solver is not None:
                example: dict[str, Any] = {name: {} for name in sorted(names)}
                raise ValueError(f"With two solvers, key solver_options by name, as in {example}.")
            names = [_GENERAL] * 2
        _only({*names, *((_FAST, _GENERAL) if any(map(_is_auto, asked)) else ())}, keyed)
        made = {n: make_solver(n, accuracy, {**keyed.get(n, {}), **bare}) for n in set(names)}
        return cls(made[names[0]], made[names[1]])

    @property
    def _all(self) -> list[Solver]:
        steps = [self.weights] + [self.coefficients] * (self.coefficients is not self.weights)
        return [*steps, self.whole] if self.whole else [*steps]

    @property
    def name(self) -> str:
        return self.whole.name if self.whole else "+".join(solver.name for solver in self._all)

    @property
    def compile_time(self) -> float:
        return sum(solver.compile_time for solver in self._all)

    @property
    def claimed(self) -> bool:
        return (self.whole or self.weights).claimed

    def accelerate(self, task: Task) -> Task:
        """The task with the solvers' fast twins in place of the expressions that they know."""
        return self.coefficients.for_coefficients(self.weights.for_weights(task))


def _only(possible: set[str], keyed: dict[str, Options]) -> dict[str, Options]:
    if unused := sorted(set(keyed) - possible):
        raise ValueError(f"solver_options has options for {unused[0]}, which is not in use.")
    return keyed
