"""The alternating loop, its feasible start, and the `Engine` that runs both."""

from ._alternate import alternate
from ._method import solve_as_method
from ._monitor import Descent
from ._result import AlternationResult
from ._settings import Settings
from ._start import FIRST_CEILING, Aim, StartSearch
from ._workspace import Workspace
