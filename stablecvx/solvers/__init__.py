"""Ways to solve one convex step. Importing this registers ``problem.solve(method="DUAL")``."""

from ._bridge import StepReport, solve_step
from ._registry import DEFAULT_ACCURACY as DEFAULT_ACCURACY
from ._registry import Solvers as Solvers
from ._registry import available_solvers
from ._registry import check_name as check_name
from ._registry import is_known as is_known
from ._registry import takes_bounds as takes_bounds
from ._registry import takes_steps as takes_steps
from ._registry import tight_solver as tight_solver
from .core import exactly as exactly
from .core import fit_multipliers as fit_multipliers
from .core import minimise_model as minimise_model
from .core import newton as newton
from .core import refuse_separable as refuse_separable
from .core import solve_normal_equations as solve_normal_equations
from .core import with_theta as with_theta
from .dual import row_threads as row_threads

# The other names above are for the rest of the package.
__all__ = ["StepReport", "available_solvers", "solve_step"]
