"""What all the solvers share: their protocol, Newton's method for β, and fitting multipliers."""

from ._balls import solve_within_balls
from ._base import Solver, StepSolver, WholeSolver
from ._multipliers import fit_multipliers, solve_normal_equations
from ._newton import (
    exactly,
    minimise_model,
    newton,
    onto_balls,
    record_newton,
    refuse_separable,
    with_theta,
)
from ._step_duals import record_link_duals, record_weights
from ._work import WORK_COLUMNS, Work

__all__ = [
    "WORK_COLUMNS",
    "Solver",
    "StepSolver",
    "WholeSolver",
    "Work",
    "exactly",
    "fit_multipliers",
    "minimise_model",
    "newton",
    "onto_balls",
    "record_link_duals",
    "record_newton",
    "record_weights",
    "refuse_separable",
    "solve_normal_equations",
    "solve_within_balls",
    "with_theta",
]
