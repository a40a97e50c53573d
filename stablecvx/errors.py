"""The package's exceptions and warnings."""

from __future__ import annotations

from typing import Any

from cvxpy import SolverError

__all__ = ["InfeasibleBoundsError", "SolverFailure", "StableCVXError", "WeightWarning"]


class StableCVXError(Exception):
    """Base class of the errors that are specific to this package."""


class InfeasibleBoundsError(StableCVXError, ValueError):
    """No weights were found that meet all the bounds. The message says what was found.

    Attributes
    ----------
    suggested_bounds : dict
        Bounds under which the same data do fit, ready for ``set_params``.
    """

    def __init__(self, message: str, suggested_bounds: dict[str, float]) -> None:
        super().__init__(message)
        self.suggested_bounds = suggested_bounds

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.suggested_bounds)


class SolverFailure(StableCVXError, SolverError):
    """A solver did not solve a step. Has the attributes ``solver``, ``step`` and ``status``."""

    def __init__(self, solver: str, step: str, status: str) -> None:
        super().__init__(solver, step, status)
        self.solver, self.step, self.status = solver, step, status

    def __str__(self) -> str:
        return f"{self.solver} failed on the {self.step}: {self.status}"


class UnsupportedError(ValueError):
    """A solver or a file format cannot take this kind of problem, whatever its numbers."""


class WeightWarning(UserWarning):
    """The fit is valid, but its weights do something that the user should know about."""
