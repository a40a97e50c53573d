"""The solvers of the convex steps and of whole programs, and the choice among them."""

from ._custom import Method, WholeProgram
from ._matrices import Answer, ConeProgram, MatrixInterface, raw_result
from ._qp import QPSolver
from ._registry import DEFAULT_ACCURACY, Solvers, choose, make, split_options, tight_solver
from ._routes import (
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
