"""From what a user gives as ``solver`` to the class that runs it.

Nothing outside this module and ``_settings`` tests a solver's name.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import cvxpy as cp

from ..boundary import Interface, cvxpy_settings
from ..dual import DualSolver
from ._conic import ConicSolver
from ._custom import WHOLE, CustomWhole, Method
from ._gradient import GradientSolver
from ._ipopt import IpoptSolver
from ._matrices import MatrixInterface
from ._profiles import Profile, profile_of
from ._qp import QPSolver

#: A name, one of CVXPY's solver objects, or what `register_solver` returns.
SolverLike = str | Interface | Method

FAST, GENERAL = "DUAL", "CLARABEL"  # the two that "auto" chooses between
_OURS: dict[str, type] = {FAST: DualSolver, "IPOPT": IpoptSolver, "GRADIENT": GradientSolver}
_UNSUITED = {"SCIPY", "GLPK", "GLPK_MI", "GLOP", "PDLP", "CBC", "UNO", "DIFFCP", "ECOS_BB"}
_EXTRAS = dict.fromkeys(["CVXOPT", "ECOS", "PIQP", "PROXQP", "SCIP"], "solvers") | {
    "IPOPT": "ipopt"
}
_REGISTERED: dict[str, Method] = {}


@dataclass(frozen=True)
class Route:
    """``make(accuracy, options)`` gives a solver of the class ``kind``, for one fit."""

    name: str
    kind: Any
    make: Callable[[float, Mapping[str, Any]], Any]


def register_solver(name: str, function: Callable[..., Any], takes: str = "socp") -> Method:
    """Add a method of your own, which ``solver=name`` then selects.

    Its answers are checked like any other solver's. Registering a name again replaces the method.

    Parameters
    ----------
    name : str
        Letters, digits, ``_`` and ``-``. Case is ignored.
    function : callable
        For a step, ``function(problem, accuracy, start, **options)`` gets a `ConeProgram` and
        returns an `Answer`. ``start`` is its last answer to a problem of the same form, or None.
        For the whole program, ``function(whole, accuracy, **options)`` gets a `WholeProgram` and
        sets its variables' values. It may return its count of iterations, or be a generator that
        yields after each round. ``options`` are the user's ``solver_options``.
    takes : {"qp", "socp", "conic", "program"}
        A QP has only linear constraints, and each step then becomes a few QPs. ``"socp"`` adds
        second-order cones, and ``"conic"`` exponential ones too.

    Returns
    -------
    Method
        It can be given as ``solver`` in place of the name.
    """
    if not (isinstance(name, str) and re.fullmatch(r"[\w-]+", name)):
        raise ValueError(f"A solver's name is made of letters, digits, _ and -; got {name!r}.")
    if name.upper() in ("AUTO", *_OURS, *cvxpy_settings.SOLVERS):
        raise ValueError(f"The name {name.upper()} is taken; choose another.")
    _REGISTERED[name.upper()] = method = Method(name.upper(), function, takes)
    return method


def registered(solver: object) -> Method | None:
    """The method that was registered under this name, or with this function."""
    if isinstance(solver, str):
        return _REGISTERED.get(solver.upper())
    return next((method for method in _REGISTERED.values() if method.function is solver), None)


@cache
def _installed() -> tuple[str, ...]:
    return tuple(name for name in cp.installed_solvers() if name not in _UNSUITED)


def available_solvers() -> list[str]:
    """The names that ``solver=`` accepts on this machine, besides ``"auto"``."""
    return [FAST, *sorted(_installed()), *_REGISTERED]


def is_known(name: str) -> bool:
    """Whether a name in capitals is a solver's, installed or not."""
    return name in (*_OURS, *cvxpy_settings.SOLVERS, *_REGISTERED) or name in _installed()


def is_auto(solver: object) -> bool:
    return isinstance(solver, str) and solver.lower() == "auto"


def name_of(solver: object) -> str:
    if isinstance(solver, Interface):
        return str(solver.name())
    return solver.name if isinstance(solver, Method) else str(solver).upper()


def takes_steps(solver: object) -> bool:
    """Whether a solver works step by step, and not on the whole program."""
    method = solver if isinstance(solver, Method) else registered(solver)
    return method.takes != WHOLE if method else name_of(solver) not in _OURS.keys() - {FAST}


def takes_bounds(solver: object) -> bool:
    """Whether a solver takes the constrained programs, and not only their penalised forms."""
    return _OURS.get(name_of(solver)) is not GradientSolver


def route(solver: object) -> Route:
    """How to run a solver, or an error that says why it cannot be used."""
    if method := solver if isinstance(solver, Method) else registered(solver):
        if method.takes == WHOLE:
            return Route(method.name, CustomWhole, partial(CustomWhole, method))
        solver = MatrixInterface(method.name, method.takes, method.function)
    if isinstance(solver, Interface):
        if (name := name_of(solver)) not in cvxpy_settings.SOLVERS:
            return _generic(name, profile_of(solver))
        if not type(solver).__module__.startswith("cvxpy."):
            raise ValueError(f"A solver of your own needs a name() other than {name!r}.")
        solver = name
    name = solver.upper() if isinstance(solver, str) else ""
    if name in _OURS and (name not in _EXTRAS or name in _installed()):
        return Route(name, _OURS[name], partial(_OURS[name], name))
    if name in _installed():
        return _generic(name, profile_of(name))
    choices = f"Choose 'auto' or one of {', '.join(available_solvers())}"
    if name in _UNSUITED:
        raise ValueError(f"The solver {name} cannot solve these programs. {choices}.")
    if is_known(name):
        hint = f" It comes with the [{_EXTRAS[name]}] extra." if name in _EXTRAS else ""
        raise ValueError(f"The solver {name} is not installed.{hint} {choices}.")
    raise ValueError(
        f"Unknown solver {solver!r}. {choices}, give an instance of a CVXPY solver, or add a "
        "function with register_solver."
    )


def _generic(name: str, profile: Profile) -> Route:
    kind = QPSolver if profile.qp_only else ConicSolver
    return Route(name, kind, partial(kind, name, profile))
