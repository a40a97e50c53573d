"""Solvers as their authors would write them. The ADMM is the one that the docs print."""

import re
from pathlib import Path

import clarabel
import numpy as np
from cvxpy.reductions.solvers.conic_solvers.scs_conif import SCS
from scipy import sparse
from scipy.optimize import minimize

from stablecvx.solvers import Answer

PAGE = (Path(__file__).parents[1] / "docs" / "comparing.md").read_text("utf-8")
(ADMM,) = (x for x in re.findall(r"```python\n(.*?)```", PAGE, re.DOTALL) if "def admm" in x)


class PlainSCS(SCS):
    def name(self):
        return "PLAIN_SCS"


def interior(problem, accuracy, start, duals=True):
    """Clarabel's own interface, which takes the same standard form."""
    cones = [clarabel.ZeroConeT(problem.zero), clarabel.NonnegativeConeT(problem.nonneg)]
    cones += [*map(clarabel.SecondOrderConeT, problem.soc)]
    cones += [clarabel.ExponentialConeT()] * problem.exp
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    settings.tol_gap_abs = settings.tol_gap_rel = settings.tol_feas = accuracy / 10
    P, A = sparse.triu(problem.P, format="csc"), sparse.csc_matrix(problem.A)
    found = clarabel.DefaultSolver(P, problem.q, A, problem.b, cones, settings).solve()
    return Answer(found.x, found.z if duals else None, iterations=found.iterations)


def slsqp(whole, accuracy):
    """The whole program, through nothing but the values of its expressions."""
    variables = whole.problem.variables()
    ends = np.cumsum([variable.size for variable in variables])[:-1]

    def at(x, expression):
        for variable, part in zip(variables, np.split(x, ends)):
            variable.save_value(part.reshape(variable.shape))
        return expression.value

    def held(constraint):
        kind = "eq" if "Equality" in type(constraint).__name__ else "ineq"
        return {"type": kind, "fun": lambda x: -np.ravel(at(x, constraint.expr))}

    x = np.concatenate([np.ravel(variable.value) for variable in variables])
    bounds = [(0 if v is whole.weights else None, None) for v in variables for _ in range(v.size)]
    objective, constraints = whole.problem.objective, map(held, whole.problem.constraints)
    options = {"bounds": bounds, "constraints": [*constraints], "tol": accuracy / 1000}
    found = minimize(at, x, (objective,), "SLSQP", "3-point", **options)
    at(found.x, objective)
    return int(found.nit)
