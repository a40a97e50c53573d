"""Ways to solve one convex step, to add a solver of your own, and to export a step."""

from .._engine import Answer, ConeProgram, Method, WholeProgram, available_solvers, register_solver
from ._bridge import StepReport, solve_step
from ._export import export_qps, export_step

__all__ = [
    "Answer",
    "ConeProgram",
    "Method",
    "StepReport",
    "WholeProgram",
    "available_solvers",
    "export_qps",
    "export_step",
    "register_solver",
    "solve_step",
]
