"""The standard form of a problem, and the reader that builds it from CVXPY expressions."""

from ._arguments import Resolution
from ._coefficients import Coefficients
from ._form import Form
from ._gauge import FEASIBILITY, GAP_WEIGHT, NEARLY_FEASIBLE, STEP_TOL, Gauge
from ._joined import Joined
from ._limits import Limit, LinearConstraint, unused_name
from ._objective import Objective
from ._point import Multipliers, Point
from ._readable import ReadableProblem
from ._reader import Reader, name_constraints
from ._scales import Scales
from ._sizes import rms, structure_of
from ._spellings import fold, with_two_sides
from ._total import slope_in_total
