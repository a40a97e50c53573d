"""The public way into the certificate, for a point that anyone may have computed."""

from __future__ import annotations

import cvxpy as cp
import numpy as np

from ..._common import dense
from .. import certificate
from ..autodiff import quote
from ..boundary import keeping_values
from ..form import Joined
from ..moments import row_threads
from ._settings import Settings


def certify(
    problem: cp.Problem, weights: cp.Variable, *, tol: float = 1e-5
) -> certificate.Certificate:
    """Check whether the variables' present values solve a problem of `alternate`'s family.

    These are the checks that `alternate` makes of its own answer. A point that breaks a constraint,
    or that can be improved, gets a certificate that says so. The problem is left as it was.

    Parameters
    ----------
    problem : cvxpy.Problem
        Each of its variables must have a value.
    weights : cvxpy.Variable of shape (n,)
        The variable that holds the weights.
    tol : float
        The largest KKT residual that passes.
    """
    tol, joined, values = Settings(tol=tol).tol, Joined(problem, weights), {}
    for variable in problem.variables():
        if variable.value is None:
            raise ValueError(f"The variable {quote(variable)} has no value to certify.")
        values[variable.id] = np.array(dense(variable.value), dtype=float)
        if not np.isfinite(values[variable.id]).all():
            raise ValueError(f"The variable {quote(variable)} has values that are not finite.")
    # Some of the checks solve a convex step, which writes to the variables and the constraints.
    with keeping_values(problem), row_threads():
        verdict = certificate.certify(joined.problem, joined.reader, joined.to_engine(values), tol)
    return verdict.certificate
