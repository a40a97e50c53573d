"""The dual values of a stated weight step, worked out from its expressions at a solution."""

from __future__ import annotations

from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import Array, dense
from ..autodiff import Tape, affine_map, swap
from ..boundary import Equality, SolverStats, variable_ids, write_dual
from ..form import Gauge
from ..kkt import Room, box_multipliers, fit_multipliers
from ..terms import positive
from ._weight_problem import WeightProblem

#: A constraint that is slack by less than this, relatively, may have a multiplier.
_ACTIVE = 1e-6


def record_weights(
    problem: WeightProblem, w: Array, statistics: SolverStats, status: str = cp.OPTIMAL
) -> float:
    """Write the weights to the problem as its solution, with a dual value for every constraint.

    Returns the relative error in the KKT conditions, by the problem's own expressions.
    """
    step, form, variable = problem.step, problem.form, problem.form.space.W
    variable.value = W = form.space.to_user(w)
    links = _links(problem)
    moments, meanings = ([link.args[side] for link in links.values()] for side in (0, 1))

    def gradients(expression: Any, entries: Array) -> Array:
        tape = Tape(swap(expression, moments, meanings), [variable])
        values = tape.forward([positive(W)])
        ones = (1.0 * (np.arange(len(entries)) == entry) for entry in np.flatnonzero(entries))
        return np.reshape([tape.gradient(values, one)[0] for one in ones], (-1, len(W)))

    boxes = {each.name for each in form.on_single_weights}
    normals, active, signed = {}, {}, []
    for name, constraint in problem.bounds.items():
        if name in boxes:
            continue
        in_weights = swap(constraint, moments, meanings)
        if isinstance(constraint, Equality):
            active[name] = np.ones(constraint.size, dtype=bool)
            normals[name] = dense(affine_map(in_weights.expr, variable)[0])
        else:
            sides = (gauge := Gauge(in_weights, [variable])).sides([W])
            active[name] = gauge.excesses(sides) > -_ACTIVE * max(np.abs(x).max() for x in sides)
            normals[name] = gradients(constraint.expr, active[name])
        signed += [not isinstance(constraint, Equality)] * len(normals[name])
    gradient = gradients(problem.objective.expr, np.ones(1, dtype=bool))[0]
    stacked = np.vstack([np.empty((0, len(W))), *normals.values()])
    gradient, stacked = map(form.space.slopes_from_user, (gradient, stacked))
    below, above = room = Room(np.maximum(w - step.lower, 0), form.room_above(w))
    found, reduced = fit_multipliers(
        gradient, stacked, np.array(signed), room, 0.0, form.counts.mass
    )
    duals: dict[str, Any] = dict.fromkeys(problem.named, 0.0) | box_multipliers(form, w, reduced)
    for name, values in zip(normals, np.split(found, np.cumsum([*map(len, normals.values())]))):
        duals[name] = np.zeros(len(active[name]))
        duals[name][active[name]] = values
    for name in problem.links.keys() - links.keys():  # the floors that keep each group
        held = step.kept[below[step.kept] < _ACTIVE]
        duals[name] = np.bincount(held, np.maximum(reduced[held], 0), len(W)) / form.space.unit
    problem.record(status, duals, statistics)
    record_link_duals(problem)
    # The error is relative to how much the parts of the Lagrangian's gradient vary over the rows.
    size = step.scale / form.n + np.std(gradient) + np.abs(found) @ np.std(stacked, axis=1)
    move = np.clip(reduced / size, -np.inf if above is None else -above, below)
    return float(np.sqrt(np.mean(move**2)))


def record_link_duals(problem: WeightProblem) -> None:
    """The dual values of ``moments == basis @ W`` follow from those of the other constraints."""
    links = _links(problem)
    variables = [problem.form.space.W, *(link.args[0] for link in links.values())]
    lagrangian = problem.objective.expr + sum(
        np.ravel(each.dual_value, order="F") @ cp.vec(each.expr, order="F")
        for each in problem.bounds.values()
        if variable_ids(each) != {problem.form.space.W.id} and np.any(each.dual_value)
    )
    tape = Tape(lagrangian, variables)
    slopes = tape.gradient(tape.forward([each.value for each in variables]))
    for link, slope in zip(links.values(), slopes[1:]):
        write_dual(link, -slope)


def _links(problem: WeightProblem) -> dict[str, cp.Constraint]:
    return {name: each for name, each in problem.links.items() if isinstance(each, Equality)}
