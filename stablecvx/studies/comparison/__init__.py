"""Comparisons of solvers."""

from ._compare import compare
from ._instances import Instance, instances_of, solver_problems
from ._report import ranking_table
from ._step_folders import export_steps
