"""A CVXPY problem split into its two blocks, and the convex step in each.

Nothing here knows about DWR or CRLR. These names are for the other packages, not for users.
"""

from ._beta_problem import BetaProblem, ModelProblem, WholeProblem
from ._coefficient_check import within_balls
from ._conditions import Conditions
from ._forms import Resolution
from ._gauge import FEASIBILITY, GAP_WEIGHT, NEARLY_FEASIBLE, STEP_TOL, Gauge
from ._multipliers import NEAR_LINEAR, box_multipliers, fit_multipliers, solve_normal_equations
from ._newton import (
    ModelSolver,
    minimise_model,
    newton,
    onto_balls,
    record_newton,
    refuse_separable,
)
from ._problem import Cone, StepProblem, read_dual, write_dual
from ._protocol import WORK_COLUMNS, Solver, StepSolver, WholeSolver, Work
from ._reader import Reader, name_constraints, read_problem
from ._restating import restated, restated_constraint, stand_ins
from ._spellings import fold
from ._split import Coefficients, Limit, LinearConstraint, Multipliers, Point, Split, unused_name
from ._step_duals import record_link_duals, record_weights
from ._total import slope_in_total
from ._weight_problem import WeightProblem, standard_basis, states_factors
from ._weight_step import StepSolution, WeightStep
