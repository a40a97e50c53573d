"""The convex step in each block, as numbers and as a CVXPY problem."""

from ._beta_problem import BetaProblem, ModelProblem, WholeProblem
from ._newton import newton, record_newton, refuse_separable
from ._normalising import normalised, normalised_constraint, stand_ins
from ._problem import Cone, StepProblem
from ._solver import WORK_COLUMNS, Solver, StepSolver, WholeSolver, Work
from ._step_duals import record_link_duals, record_weights
from ._weight_problem import WeightProblem, standard_basis, states_factors
from ._weight_step import StepSolution, WeightStep
