"""The standard form of a problem, and the reader that builds it from CVXPY expressions."""

from ._arguments import Resolution
from ._coefficients import Coefficients
from ._form import Form
from ._gauge import FEASIBILITY, GAP_WEIGHT, NEARLY_FEASIBLE, STEP_TOL, Gauge
from ._limits import Limit, LinearConstraint, unused_name
from ._objective import Objective
from ._outside import check_problem
from ._point import Multipliers, Point
from ._reader import Reader, name_constraints, read_problem
from ._scales import Scales
from ._sizes import rms, structure_of
from ._spellings import fold
from ._total import slope_in_total
