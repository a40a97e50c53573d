"""The KKT conditions at a point, and the projection onto its active constraints."""

from ._active_set import ActiveSet, Room, box_multipliers, fit_multipliers
from ._coefficient_check import within_balls
from ._projection import is_feasible, project
from ._stationarity import ACTIVE, Stationarity, has_kink, room_at, stationarity
