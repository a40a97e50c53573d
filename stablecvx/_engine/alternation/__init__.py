"""The alternating loop, its feasible start, and the `Engine` that runs both."""

from ._alternate import alternate, solve_as_method
from ._certify import certify
from ._engine import Engine, Start, check_miss, refuse_miss
from ._frontier import FIRST_CEILING, Aim, Found, Frontier
from ._result import AlternationResult, values_of
from ._settings import Settings
