"""Solvers by name."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from typing import Any

import cvxpy as cp
import psutil
from cvxpy.settings import SOLVERS as _KNOWN

from ._base import StepSolver
from ._dual import DualSolver
from ._generic import ConicSolver
from ._qp import QPSolver

DEFAULT_ACCURACY = 1e-9

_QP_ONLY = {"OSQP", "PIQP", "HIGHS", "PROXQP", "DAQP", "QPALM", "MPAX"}
_UNSUITED = {"SCIPY", "GLPK", "GLPK_MI", "GLOP", "PDLP", "CBC", "UNO", "DIFFCP", "ECOS_BB"}
_EXTRAS = {"ECOS": "solvers", "PIQP": "solvers", "IPOPT": "ipopt"}
_CLARABEL_ENTRIES = 25_000  # a whole fit then takes about a second
_BYTES_PER_ENTRY = 400  # of the lifted matrix, through CVXPY's copies and a factorisation


@cache
def _installed() -> tuple[str, ...]:
    return tuple(name for name in cp.installed_solvers() if name not in _UNSUITED)


def available_solvers() -> list[str]:
    """The names that ``solver=`` accepts on this machine, besides ``"auto"``."""
    return ["DUAL", *sorted(_installed())]


def is_known(name: str) -> bool:
    """Whether a name in capitals is a solver's, installed or not."""
    return name == "DUAL" or name in _KNOWN or name in _EXTRAS or name in _installed()


def check_name(name: object) -> str:
    """The solver's name in capitals, or an error that says why it cannot be used."""
    upper = name.upper() if isinstance(name, str) else ""
    if upper == "DUAL" or upper in _installed():
        return upper
    choices = f"Choose 'auto' or one of {', '.join(available_solvers())}."
    if upper in _UNSUITED:
        raise ValueError(f"The solver {upper} cannot solve these programs. {choices}")
    if is_known(upper):
        hint = f" It comes with the [{_EXTRAS[upper]}] extra." if upper in _EXTRAS else ""
        raise ValueError(f"The solver {upper} is not installed.{hint} {choices}")
    raise ValueError(f"Unknown solver {name!r}. {choices}")


def choose(name: object, rows: int, pairs: int, own_constraints: bool) -> str:
    """Resolve ``"auto"``, and refuse a solver that cannot take the problem."""
    if isinstance(name, str) and name.lower() == "auto":
        name = "CLARABEL" if own_constraints or rows * pairs <= _CLARABEL_ENTRIES else "DUAL"
    chosen = check_name(name)
    if chosen == "DUAL" and own_constraints:
        raise ValueError("DUAL cannot take extra constraints; use solver='auto' or 'CLARABEL'.")
    needed, present = rows * pairs * _BYTES_PER_ENTRY, 0
    if chosen != "DUAL" and needed > 1e8 and needed > (present := psutil.virtual_memory().total):
        raise ValueError(
            f"{chosen} needs the lifted matrix of {pairs:,} pairs x {rows:,} rows, about "
            f"{needed / 1e9:,.0f} GB to solve with, and this machine has {present / 1e9:.0f} GB. "
            "Use solver='DUAL', which never forms it but takes no extra constraints."
        )
    return chosen


def make_solver(
    name: str, accuracy: float = DEFAULT_ACCURACY, options: Mapping[str, Any] | None = None
) -> StepSolver:
    if name == "IPOPT":
        raise ValueError("IPOPT solves the whole program; it cannot be the solver of one step.")
    kind = DualSolver if name == "DUAL" else QPSolver if name in _QP_ONLY else ConicSolver
    return kind(name, accuracy, options or {})
