"""The dual values of a stated weight step, worked out from its expressions at a solution."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality
from cvxpy.problems.problem import SolverStats

from ...common import Array
from ...steps import Tape, WeightProblem, affine_map, dense, excess, swap, variable_ids, write_dual
from ._multipliers import fit_multipliers

#: A constraint that is slack by less than this, relatively, may have a multiplier.
_ACTIVE = 1e-6


def record_weights(
    problem: WeightProblem, W: Array, statistics: SolverStats, status: str = cp.OPTIMAL
) -> None:
    """Write W to the problem as its solution, with a dual value for every constraint."""
    step, variable = problem.step, problem.task.W
    variable.value = W
    links = _links(problem)
    moments, meanings = ([link.args[side] for link in links.values()] for side in (0, 1))

    def gradient(expression: Any) -> Array:
        tape = Tape(swap(expression, moments, meanings), [variable])
        return tape.gradient(tape.forward([W]))[0]

    duals: dict[str, Any] = dict.fromkeys(problem.named, 0.0)
    signed, unsigned = {}, {}
    for name, constraint in problem.bounds.items():
        if isinstance(constraint, Equality):
            unsigned[name] = dense(
                affine_map(swap(constraint.expr, moments, meanings), variable)[0]
            )
        elif excess(swap(constraint, moments, meanings), [variable], [W]) > -_ACTIVE:
            signed[name] = gradient(constraint.expr)[None]
    normals = signed | unsigned
    below = np.maximum(W - step.lower, 0) / step.task.unit
    stacked = np.vstack([*normals.values()])
    found, reduced = fit_multipliers(
        gradient(problem.objective.expr),
        stacked,
        len(signed),
        below,
        None,
        0.0,
        step.task.counts.mass,
    )
    ends = np.cumsum([len(rows) for rows in normals.values()])
    duals |= dict(zip(normals, np.split(found, ends[:-1])))
    if step.kept.size:
        duals["groups"] = np.zeros(len(W))
        duals["groups"][step.kept] = np.maximum(reduced, 0)[step.kept] * (
            below[step.kept] < _ACTIVE
        )
    problem.record(status, duals, statistics)
    record_link_duals(problem)


def record_link_duals(problem: WeightProblem) -> None:
    """The dual values of ``moments == basis @ W`` follow from those of the other constraints."""
    links = _links(problem)
    variables = [problem.task.W, *(link.args[0] for link in links.values())]
    lagrangian = problem.objective.expr + sum(
        np.ravel(each.dual_value, order="F") @ cp.vec(each.expr, order="F")
        for each in problem.bounds.values()
        if variable_ids(each) != {problem.task.W.id} and np.any(each.dual_value)
    )
    tape = Tape(lagrangian, variables)
    slopes = tape.gradient(tape.forward([each.value for each in variables]))
    for link, slope in zip(links.values(), slopes[1:]):
        write_dual(link, -slope)


def _links(problem: WeightProblem) -> dict[str, cp.Constraint]:
    return {name: each for name, each in problem.links.items() if isinstance(each, Equality)}
