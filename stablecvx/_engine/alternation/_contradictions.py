"""Find the convex constraints that contradict one another, so that an error can name them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import cvxpy as cp

from ...errors import InfeasibleBoundsError, SolverFailure
from ..autodiff import quote, swap
from ..boundary import Equality, Inequality, Node, variable_ids
from ..form import FEASIBILITY, Form
from ..solvers import tight_solver
from ..steps import StepProblem, normalised_constraint, stand_ins
from ..terms import SquaredNorm


class ContradictionError(InfeasibleBoundsError):
    """The infeasibility is proved, and is not only what a local search found."""


def refuse_contradictions(form: Form, names: Iterable[str]) -> None:
    """Raise if no point meets those of the named constraints that are convex."""
    new = stand_ins(form.scales)
    scaled = {name: _scaled(form, name, new) for name in names if form.constraints[name].is_dcp()}
    if not _contradict(scaled):
        return
    for name in list(scaled):  # drop each constraint that the contradiction does not need
        if _contradict(rest := {key: each for key, each in scaled.items() if key != name}):
            scaled = rest
    listed = " and ".join(f"{name} ({quote(form.constraints[name])})" for name in scaled)
    on_weights = all(variable_ids(form.constraints[name]) == {form.space.W.id} for name in scaled)
    what = "non-negative weights meet" if on_weights else "coefficients meet"
    reason = "The constraints contradict one another" if len(scaled) > 1 else "It is infeasible"
    raise ContradictionError(f"No {what} {listed}. {reason}.", {})


def refuse_contradictions_in_weights(form: Form) -> None:
    """The same for the constraints on the weights that the form holds."""
    held = {*(x.name for x in form.limits), *(x.name for x in form.linear), *form.others}
    refuse_contradictions(form, [name for name in form.constraints if name in held])


def _scaled(form: Form, name: str, new: list[Any]) -> Node:
    """The constraint as an expression of order 1 that must not be positive; or a cone as it is."""
    limit = form.limit(name)
    if limit is not None and isinstance(term := limit.term, SquaredNorm):
        length = cp.norm(
            cp.vec(swap(term.inner, [form.space.W], new), order="F") / term.natural_size
        )
        return length - limit.bound**0.5 / term.natural_size
    rows = (each.constraint for each in form.linear if each.name == name)
    constraint = normalised_constraint(form.scales, next(rows, form.constraints[name]), new)[0]
    if not isinstance(constraint, Inequality | Equality):
        return constraint
    return cp.abs(constraint.expr) if isinstance(constraint, Equality) else constraint.expr


def _contradict(scaled: Mapping[str, Node]) -> bool:
    """Whether the least violation that any point has is more than a certificate allows.

    That problem is always feasible, so the answer does not rest on a solver's word "infeasible".
    """
    violation = cp.Variable(nonneg=True)
    cones = {name: each for name, each in scaled.items() if isinstance(each, cp.Constraint)}
    relaxed = {name: each <= violation for name, each in scaled.items() if name not in cones}
    try:
        tight_solver().run(StepProblem(violation, relaxed | cones))
    except SolverFailure as failure:
        return bool(cones) and "infeasible" in failure.status
    return bool(violation.value > FEASIBILITY)
