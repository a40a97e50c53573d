"""The KKT conditions at a point, and the projection onto its active constraints."""

from ._coefficient_check import within_balls
from ._conditions import Conditions
from ._multipliers import box_multipliers, fit_multipliers, solve_normal_equations
from ._projection import is_feasible, project
from ._stationarity import ACTIVE, Stationarity, has_kink, room_below, stationarity
