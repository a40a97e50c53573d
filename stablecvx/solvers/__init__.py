"""Ways to solve one convex step. Importing this registers ``problem.solve(method="DUAL")``."""

from ._bridge import StepReport, solve_step
from ._custom import Method, WholeProgram
from ._export import export_qps, export_step
from ._matrices import Answer, ConeProgram
from ._registry import DEFAULT_ACCURACY as DEFAULT_ACCURACY
from ._registry import Solvers as Solvers
from ._registry import tight_solver as tight_solver
from ._routes import Interface as Interface
from ._routes import SolverLike as SolverLike
from ._routes import available_solvers, register_solver
from ._routes import is_known as is_known
from ._routes import name_of as name_of
from ._routes import registered as registered
from ._routes import route as route
from ._routes import takes_bounds as takes_bounds
from ._routes import takes_steps as takes_steps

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
