"""Ways to solve one convex step. Importing this registers ``problem.solve(method="DUAL")``."""

from ._bridge import StepReport, solve_step
from ._registry import available_solvers

__all__ = ["StepReport", "available_solvers", "solve_step"]
