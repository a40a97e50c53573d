"""Write a stated step, or the QPs that OSQP is given for it, to files for other solvers."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from .._common import Array, Location, flag_or, write_atomically
from .._engine import (
    DEFAULT_ACCURACY,
    Answer,
    BetaProblem,
    ConeProgram,
    Joined,
    MatrixInterface,
    ModelProblem,
    QPSolver,
    StepProblem,
    WeightProblem,
    raw_result,
    route,
)
from ..about import __version__
from ..errors import UnsupportedError
from . import _formats

_WRITERS: dict[str, Any] = {
    ".cbf": _formats.cbf,
    ".npz": _formats.npz,
    ".mps": _formats.mps,
    ".qps": _formats.mps,  # the same text, though HiGHS and SCIP refuse this suffix
}


#: A step, or a whole problem with its weights.
Exported: TypeAlias = cp.Problem | tuple[cp.Problem, cp.Variable]


def export_step(step: Exported, path: Location, *, kind: str | None = None) -> None:
    """Write a convex step to a file whose optimum is the step's, with its constant.

    Parameters
    ----------
    step : cvxpy.Problem, or a pair (problem, W)
        From ``beta_step`` or ``weight_step``. Any other convex minimisation will do too. A pair is
        what `stablecvx.alternate` takes. Its step is built around its variables' values, or if
        they have none around the least dispersed feasible weights.
    path : path
        Its suffix gives the format: ``.cbf`` or ``.npz`` for any step, and ``.mps`` for one that
        is an LP or a QP. An npz file holds the attributes of a `ConeProgram`.
    kind : {"weight_step", "beta_step"}, optional
        Which step of a pair to write. The default is the weight step.
    """
    _writer(path)  # a wrong suffix is refused before any work
    write_atomically({path: step_file(_step_of(step, kind), path)[1]})


def step_file(step: cp.Problem, path: Location) -> tuple[ConeProgram, str | bytes]:
    """The step's matrices, and the content of its file."""
    write = _writer(path)
    convex = isinstance(step, cp.Problem) and step.is_dcp() and not step.is_mixed_integer()
    if not (convex and isinstance(step.objective, cp.Minimize) and step.variables()):
        raise ValueError(
            "Only a convex minimisation can be exported, such as a program's beta_step() or "
            "weight_step(). For a step of a whole problem, give the pair (problem, W)."
        )
    matrices, columns = _standard_form(step, quadratic=write is not _formats.cbf)
    matrices = _formats.without_infinite_bounds(matrices)[0]  # MOSEK, for one, refuses them
    if write is _formats.mps and (matrices.soc or matrices.exp):
        raise UnsupportedError(
            f"{path} cannot hold this step, which has cones and so is not a QP. Write it as .cbf "
            f"or .npz, or write the QPs that stand for it with {flag_or('qps', 'export_qps')}."
        )
    note = f"A convex {getattr(step, 'kind', 'problem')}, from stablecvx {__version__}."
    return matrices, write(matrices, columns, [note])


def export_qps(
    step: cp.Problem, path: Location, *, accuracy: float = DEFAULT_ACCURACY, **options: Any
) -> list[Path]:
    """Solve a step with OSQP, and write each QP that OSQP is given.

    The rows and the objective are scaled just as they are for OSQP. Each file says, in a comment,
    how its optimum converts to the step's units, where the last one's is the step's optimum.

    Parameters
    ----------
    step : cvxpy.Problem
        From ``beta_step`` or ``weight_step``.
    path : path
        For ``step.mps``, the files are ``step-1.mps``, ``step-2.mps`` and so on. The suffix may
        also be ``.npz``.
    accuracy, **options
        As in `solve_step`.

    Returns
    -------
    list of Path
    """
    if (write := _writer(path)) is _formats.cbf:
        raise ValueError("CBF has no quadratic objective; write the QPs as .mps or .npz.")
    if not isinstance(step, WeightProblem | BetaProblem):
        raise ValueError("export_qps needs an unchanged problem from beta_step() or weight_step().")
    solver = route("OSQP").make(accuracy, options)
    contents: dict[Path, str | bytes] = {}
    assert isinstance(solver, QPSolver)

    def keep(solved: StepProblem, qp: StepProblem, constant: float) -> None:
        factor = float(solved.objective_factor)
        if isinstance(solved, ModelProblem):  # Newton's model is of the change in the loss
            theta = solved.model.complete(solved.model.centre)
            constant += factor * solved.block.loss.at(theta).value(step.w)
        matrices, number = _standard_form(qp, quadratic=True)[0], len(contents) + 1
        notes = [
            f"QP {number} for a {step.kind}, from stablecvx {__version__}.",
            f"Its optimum is in the step's units when divided by {factor!r}",
        ]
        file = Path(path).with_stem(f"{Path(path).stem}-{number}")
        contents[file] = write(replace(matrices, constant=matrices.constant + constant), {}, notes)

    solver.watcher = keep
    solver.solve(step)
    write_atomically(contents)
    return list(contents)


def _step_of(given: Exported, kind: str | None) -> cp.Problem:
    is_pair = isinstance(given, tuple) and len(given) == 2
    if kind not in ((None, "weight_step", "beta_step") if is_pair else (None,)):
        raise ValueError(f"kind chooses the weight_step or the beta_step of a pair; got {kind!r}.")
    if not is_pair:
        return given
    problem, W = deepcopy(given)  # the user's own variables keep their values
    joined = Joined(problem, W)
    form = joined.reader.read_problem(joined.problem)
    if any(variable.value is None for variable in problem.variables()):
        problem.solve(method="ALTERNATE", weights=W, scheme="two_stage")
    values = joined.to_engine({variable.id: variable.value for variable in problem.variables()})
    point = form.point_at([values[variable.id] for variable in form.variables])
    return BetaProblem(form, point.w) if kind == "beta_step" else WeightProblem.around(form, point)


def _writer(path: Location) -> Any:
    if (suffix := Path(path).suffix.lower()) not in _WRITERS:
        raise ValueError(f"Cannot tell the format of {path}; end it with {', '.join(_WRITERS)}.")
    return _WRITERS[suffix]


def _standard_form(step: cp.Problem, quadratic: bool) -> tuple[ConeProgram, dict[str, Array]]:
    copy = cp.Problem(step.objective, step.constraints)  # the step keeps its compiled form
    try:
        data, chain, inverse = copy.get_problem_data(
            MatrixInterface("EXPORT", "conic"),
            ignore_dpp=True,
            solver_opts={"use_quad_obj": quadratic},
        )
    except cp.SolverError:
        raise UnsupportedError(
            "This step needs cones other than second-order and exponential ones, so it cannot be "
            "exported."
        ) from None
    matrices = data["matrices"]
    # An answer that holds each column's own number shows where CVXPY has put the variables.
    numbered = raw_result(matrices, Answer(np.arange(len(matrices.q), dtype=float)))
    places = chain.invert(numbered, inverse).primal_vars
    return matrices, {
        variable.name(): np.ravel(places[variable.id], order="F").astype(int)
        for variable in copy.variables()
    }
