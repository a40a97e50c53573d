"""Methods from outside the package, which take a step's matrices or the whole program."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import cvxpy as cp
import numpy as np

from ...errors import SolverFailure
from ..boundary import set_value
from ..form import Form, Point
from ..steps import WholeSolver
from ._matrices import CONES

WHOLE = "program"


@dataclass(frozen=True)
class Method:
    """A function with what it takes, as `register_solver` returns it. It serves as a ``solver``.

    Attributes
    ----------
    name : str
        What reports call it.
    function : callable
        The solver itself.
    takes : {"qp", "socp", "conic", "program"}
        The kind of problem that the function is given.
    """

    name: str
    function: Callable[..., Any]
    takes: str

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise ValueError(f"A solver must be a function; got {self.function!r}.")
        if self.takes not in (*CONES, WHOLE):
            raise ValueError(
                f"takes must be one of {', '.join([*CONES, WHOLE])}; got {self.takes!r}."
            )

    def __repr__(self) -> str:
        return f"Method({self.name!r}, takes={self.takes!r})"


@dataclass(frozen=True, eq=False)
class WholeProgram:
    """What a method that solves the whole program is given.

    Attributes
    ----------
    problem : cvxpy.Problem
        The non-convex program. Its variables hold a feasible start, and take the answer.
    weights : cvxpy.Variable
        The variable W.
    program : Program or None
        The `DWRProgram` or `CRLRProgram` that states the problem, with its ``X``, ``y`` and
        ``bounds``. It is None for `alternate`, for the weighters and for the penalised forms.
    """

    problem: cp.Problem
    weights: cp.Variable
    program: Any


class CustomWhole(WholeSolver):
    """The function sets the variables' values. A generator does so before each ``yield``."""

    def __init__(self, method: Method, accuracy: float, options: Mapping[str, Any]) -> None:
        super().__init__(method.name, accuracy, options)
        self._function = method.function

    def iterates(self, form: Form, start: Point, whole: WholeProgram) -> Iterator[Point]:
        for variable, value in zip(form.variables, form.values(start)):
            set_value(variable, value)
        result = self._function(whole, self.accuracy, **self.options)
        for iterations in result if isinstance(result, Iterator) else [result]:
            self.work.settings = {"accuracy": self.accuracy, **self.options}
            self.work.iterations += iterations if isinstance(iterations, int) else 1
            values = [variable.value for variable in form.variables]
            if any(value is None or not np.isfinite(value).all() for value in values):
                raise SolverFailure(self.name, "whole program", "its answer is not finite")
            self.succeeded = True
            yield form.cleaned(form.point_at(values))
