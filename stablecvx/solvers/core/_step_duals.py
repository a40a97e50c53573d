"""The dual values of a stated weight step, worked out from its expressions at a solution."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.constraints import Equality
from cvxpy.problems.problem import SolverStats

from ...common import Array
from ...steps import Tape, WeightProblem, affine_map, dense, excess, swap
from ._multipliers import fit_multipliers

#: A constraint that is slack by less than this, relatively, may have a multiplier.
_ACTIVE = 1e-6


def record_weights(problem: WeightProblem, W: Array, statistics: SolverStats) -> None:
    """Write W to the problem as its solution, with a dual value for every constraint."""
    step, variable = problem.step, problem.task.W
    variable.value = W
    links = {name: each for name, each in problem.links.items() if isinstance(each, Equality)}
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
        gradient(problem.objective.expr), stacked, len(signed), below, None, 0.0
    )
    ends = np.cumsum([len(rows) for rows in normals.values()])
    duals |= dict(zip(normals, np.split(found, ends[:-1])))
    if step.kept.size:
        duals["groups"] = np.zeros(len(W))
        duals["groups"][step.kept] = np.maximum(reduced, 0)[step.kept] * (
            below[step.kept] < _ACTIVE
        )
    lagrangian = problem.objective.expr + sum(
        duals[name] @ cp.vec(problem.named[name].expr, order="F") for name in normals
    )
    tape = Tape(lagrangian, [variable, *moments])
    slopes = tape.gradient(tape.forward([W, *(each.value for each in moments)]))
    duals |= {name: -slope for name, slope in zip(links, slopes[1:])}
    problem.record(cp.OPTIMAL, duals, statistics)
