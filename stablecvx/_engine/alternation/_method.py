"""``problem.solve(method="ALTERNATE")``, which takes its arguments as CVXPY's own solve does."""

from __future__ import annotations

from inspect import signature
from typing import Any

import cvxpy as cp

from ._alternate import alternate

#: CVXPY's keywords that ask for another kind of problem.
_OTHER_KINDS = "gp", "qcp", "nlp", "requires_grad"
#: Those that only say how to compile. They are ignored, because each step is compiled as it needs.
_COMPILING = "canon_backend", "enforce_dpp", "ignore_dpp"


def solve_as_method(
    problem: cp.Problem, solver: Any = None, weights: cp.Variable | None = None, **keywords: Any
) -> float:
    """Any keyword that `alternate` does not take is an option of the solver."""
    if weights is None:
        raise ValueError(
            'Say which variable the weights are: solve(method="ALTERNATE", weights=W).'
        )
    for name in _OTHER_KINDS:
        if keywords.pop(name, False):
            raise ValueError(f'solve(method="ALTERNATE") does not take {name}=True.')
    known = {*signature(alternate).parameters, *_COMPILING}
    ours = {name: keywords[name] for name in signature(alternate).parameters if name in keywords}
    if theirs := {name: value for name, value in keywords.items() if name not in known}:
        ours["solver_options"] = {**(ours.get("solver_options") or {}), **theirs}
    return alternate(problem, weights, "auto" if solver is None else solver, **ours).objective
