"""The whole non-convex program in one call to IPOPT, with no alternation."""

from __future__ import annotations

import re
import threading
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cvxpy as cp
import numpy as np

from ..._common import Array
from ...errors import SolverFailure, UnsupportedError
from ..autodiff import swap
from ..boundary import DNLPError
from ..form import Form, Limit, Point
from ..moments import Passes
from ..steps import WholeSolver, standard_basis
from ..terms import GROUP_FLOOR, ConvexTerm, GeneralBalance, SquaredNorm, WrittenNorm

_STEP = "whole program"
#: Threads share the warning filters, so they must take turns to change and restore them.
_FILTERS = threading.Lock()


class IpoptSolver(WholeSolver):
    lifts = True

    def iterates(self, form: Form, start: Point, whole: Any) -> Iterator[Point]:
        smooth = _WholeProblem(form.as_written(), start, form.objective(start).scale)
        problem = smooth.problem
        settings = {"tol": self.accuracy, "bound_relax_factor": 0.0, "print_level": 0, "sb": "yes"}
        self.work.settings = settings = settings | self.options
        scratch = TemporaryDirectory(ignore_cleanup_errors=True)
        with _FILTERS, warnings.catch_warnings(), scratch as folder:
            log = Path(folder) / "log"  # only this has the count of iterations
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            # The kept rows hold the groups' weights, which are the denominators, above 0.
            warnings.filterwarnings("ignore", ".*could not verify that the denominator")
            try:
                problem.solve(
                    solver="IPOPT",
                    nlp=True,
                    **{"output_file": str(log), "file_print_level": 3, **settings},
                )
                text = log.read_text("ascii", "replace") if log.exists() else ""
            except cp.SolverError as error:
                raise SolverFailure(self.name, _STEP, str(error).split(". Try")[0]) from error
            except DNLPError as error:
                raise UnsupportedError(f"IPOPT cannot take this program: {error}") from error
        if problem.status not in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE):
            raise SolverFailure(self.name, _STEP, problem.status)
        self.claimed, self.succeeded = problem.status == cp.OPTIMAL, True
        self.work.iterations += sum(map(int, re.findall(r"Number of Iterations\.+: (\d+)", text)))
        self.work.compile_time += problem.compilation_time or 0.0
        W = form.space.to_user(np.maximum(smooth.w.value, smooth.lower))
        yield form.cleaned(form.point_at([W, *(x.value for x in smooth.coefficients)]))


class _WholeProblem:
    """The form's own expressions, on fresh variables that hold the starting point.

    The moments and the residuals get variables too. Otherwise the Hessian of the Lagrangian would
    be a dense n x n matrix.
    """

    def __init__(self, form: Form, start: Point, scale: float) -> None:
        self._start, self.lower = start, np.full(form.n, form.box[0])
        for _, term in form.non_convex:
            kept = term.kept_rows(start.w)[0]
            self.lower[kept] = np.maximum(self.lower[kept], GROUP_FLOOR)
        self.w = _variable(start.w, bounds=[self.lower, None])
        self.coefficients = [_variable(value) for value in form.values(start)[1:]]
        self._old, self._new = form.variables, [form.space.unit * self.w, *self.coefficients]
        others = [*(each.constraint for each in form.linear), *form.others.values()]
        self._constraints = [self._own(constraint) for constraint in others]
        objective = sum(self._hold(limit) for limit in form.limits)
        if (block := form.coefficients).size:
            beta = self.coefficients[-1]
            objective += self._own(block.loss.expression)
            objective += block.l1.penalty * cp.norm1(beta) if block.l1.penalty else 0
            objective += block.l2.penalty * cp.sum_squares(beta) if block.l2.penalty else 0
            held = map(self._own, block.constraints.values())
            self._constraints += [beta == 0] if block.held_at_zero else held
        self.problem = cp.Problem(cp.Minimize(objective * (form.n / scale)), self._constraints)

    def _own(self, expression: Any) -> Any:
        return swap(expression, self._old, self._new)

    def _hold(self, limit: Limit) -> Any:
        """State a limit's bound, and return its penalty."""
        term, size = limit.term, 1.0
        if isinstance(term, ConvexTerm):
            value = self._own(term.expression)
        else:
            assert isinstance(term, SquaredNorm)
            size = term.natural_size
            residual = self._residual(term, size)
            if limit.equality:
                self._constraints.append(residual == 0)
                return 0
            if limit.bounded and (residual.size == 1 or term.order != 2):
                self._constraints.append(
                    cp.pnorm(residual, 1 if residual.size == 1 else term.order)
                    <= limit.bound**0.5 / size
                )
                return 0
            value = cp.sum(cp.square(residual))
        if limit.bounded:
            magnitude = abs(limit.bound) or size**2
            self._constraints.append(value * (size**2 / magnitude) <= limit.bound / magnitude)
        return limit.penalty * size**2 * value if limit.penalty else 0

    def _residual(self, term: SquaredNorm, size: float) -> Any:
        if not isinstance(term, WrittenNorm):
            return cp.vec(self._own(term.inner), order="F") / size
        w, general = self._start.w, GeneralBalance(term, Passes())
        basis, change = standard_basis(general)
        moments, at_start = _variable(basis @ term.space.to_user(w)), general.moments(w)
        unused = at_start - change @ moments.value  # the residual does not depend on those
        residual = _variable(general.residual(at_start) / size)
        self._constraints += [
            moments == basis @ self._new[0],
            residual == general.residual_in(change @ moments + unused) / size,
        ]
        return residual


def _variable(value: Array, **attributes: Any) -> cp.Variable:
    variable = cp.Variable(value.shape, **attributes)
    variable.value = variable.project(value)
    return variable
