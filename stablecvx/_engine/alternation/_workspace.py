"""What the solves of related problems share."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import cvxpy as cp

from ..form import Form, Limit, Point, Reader, read_problem
from ..solvers import Solvers
from ..terms import Dispersion
from ._history import Stopwatch
from ._settings import Settings
from ._start import Aim, StartMemory, StartSearch


@dataclass
class Workspace:
    """For problems that differ only in their bounds and their loss, under the same solvers.

    Their terms are derived once, and the search for a feasible start is not repeated. An estimator
    uses one to choose its bounds and then to solve, and for all of its classes.
    """

    reader: Reader
    #: Expressions for the history and the certificate to list, whether they are bounded or not.
    terms: Mapping[str, Any] = field(default_factory=dict)
    #: The name of the one among them that measures the dispersion of the weights.
    dispersion: str = ""
    #: What a method that solves the whole program is told that program is.
    program: Any = None
    #: Whether the answer is written to the problem, which makes CVXPY evaluate the objective.
    write_back: bool = True
    #: Raises the error for bounds that no weights were found to meet, given the nearest miss.
    refuse: Callable[[StartSearch, Aim, Point], NoReturn] = StartSearch.refuse
    stopwatch: Stopwatch = field(default_factory=Stopwatch)
    _solvers: Solvers | None = None
    _memory: StartMemory = field(default_factory=StartMemory)

    def read(self, problem: cp.Problem, settings: Settings) -> tuple[Form, Solvers]:
        form = read_problem(problem, self.reader.W, self.reader)
        self._solvers = self._solvers or settings.solvers(form)
        return replace(form, program=self.program), self._solvers

    def search(self, form: Form, solvers: Solvers, settings: Settings) -> StartSearch:
        dispersion, name = form.dispersion, self.dispersion
        if not (dispersion and dispersion.bounded) and name in self.terms:
            term = self.reader.term(self.terms[name])
            if isinstance(term, Dispersion):
                dispersion = Limit(name, term)
        return StartSearch(form, solvers, dispersion, self._memory, settings.accelerate)
