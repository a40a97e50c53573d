"""Ways to solve one convex step, to add a solver of your own, and to export and check a step."""

from .._engine import Answer, ConeProgram, Method, WholeProgram, available_solvers, register_solver
from ._bridge import StepReport, solve_step
from ._check import LEVELS, AnswerCheck, Level, check_answer
from ._export import export_qps, export_step, step_file
from ._reading import read_step

__all__ = [
    "Answer",
    "AnswerCheck",
    "ConeProgram",
    "Method",
    "StepReport",
    "WholeProgram",
    "available_solvers",
    "check_answer",
    "export_qps",
    "export_step",
    "read_step",
    "register_solver",
    "solve_step",
]
