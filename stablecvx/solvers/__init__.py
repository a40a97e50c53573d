"""Ways to solve one convex step. Importing this registers ``problem.solve(method="DUAL")``."""

from ._bridge import StepReport, solve_step
from ._custom import Method, WholeProgram
from ._export import export_qps, export_step
from ._matrices import Answer, ConeProgram
from ._registry import DEFAULT_ACCURACY, Solvers, tight_solver
from ._routes import (
    Interface,
    SolverLike,
    available_solvers,
    is_known,
    name_of,
    register_solver,
    registered,
    route,
    takes_bounds,
    takes_steps,
)

# The other names above are for the rest of the package.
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
