"""Break each routine that solves a step. The certificate rests on none of them, so it refuses."""

from dataclasses import replace
from pkgutil import resolve_name

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.reductions.solvers.conic_solvers.clarabel_conif import CLARABEL

import stablecvx
from stablecvx import CRLR, DWR, SolverFailure
from stablecvx._engine.steps import StepSolution
from stablecvx.solvers import Answer, register_solver

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(3)
X = RANDOM.normal(size=(80, 3)) + 0.7 * RANDOM.normal(size=(80, 1))
y = X @ [1, -1, 0.5] + RANDOM.normal(size=80)
WIDE = RANDOM.normal(size=(24, 30)) + RANDOM.normal(size=(24, 1))


def dwr(**options):
    return lambda: DWR(lambda2=0.6, lambda3=1.3, **options).fit(X, y).certificate_


def crlr():
    return CRLR(lambda1=3.0, lambda2=1.2 / 80, lambda3=0.3).fit(X, y > 0).certificate_


def wide():
    return DWR(lambda1=1.0, lambda2=500.0, lambda3=1.3).fit(WIDE, y[:24]).certificate_


def by_hand(loss, limit=lambda beta: []):
    def fit():
        W, beta = cp.Variable(80, nonneg=True), cp.Variable(3)
        rules = [cp.sum(W) == 80, cp.sum_squares(W) <= 100, *limit(beta)]
        problem = cp.Problem(cp.Minimize(loss(W, beta)), rules)
        return stablecvx.alternate(problem, W, max_iter=30).certificate

    return fit


ABSOLUTE = by_hand(lambda W, beta: W @ cp.abs(y - X @ beta))
SIGNS = by_hand(lambda W, beta: W @ cp.square(y - X @ beta), lambda beta: [beta >= 0])
CONVEX = by_hand(lambda W, beta: y @ W + cp.sum_squares(X.T @ W - beta) + cp.norm1(beta))


def stay(real):
    return lambda self, step, precision=0.0: StepSolution(step.centre)


def keep_theta(real):
    def broken(form, point, *arguments, **options):
        theta = point.theta if point.theta.size else np.zeros(form.coefficients.size)
        return form.with_theta(point, theta)

    return broken


def shrunk(real):
    """The same routine, whose answer falls a tenth short."""

    def broken(*arguments, **options):
        found = real(*arguments, **options)
        return found and (0.9 * found[0], *found[1:])

    return broken


def flattened(real):
    """The same routine, whose weights are a tenth nearer to uniform."""

    def broken(*arguments):
        found = real(*arguments)
        return found and replace(found, w=0.9 * found.w + 0.1)

    return broken


def off_target(real):
    """Clarabel solves another problem, and reports success."""

    def broken(self, data, *arguments, **options):
        tilt = 1 + 0.5 * np.cos(np.arange(len(data["c"])))
        return real(self, data | {"c": data["c"] * tilt + 0.1}, *arguments, **options)

    return broken


ROUTINES = {
    "the weight step": ("stablecvx._engine.dual._solver.DualSolver", "weights", stay, dwr()),
    "the dual ascent": ("stablecvx._engine.dual._ascent.DualAscent", "solve", flattened, crlr),
    "the weights' side": ("stablecvx._engine.dual._row_side.RowSide", "solve", flattened, wide),
    "a conic weight step": (
        "stablecvx._engine.solvers._conic.ConicSolver",
        "weights",
        stay,
        dwr(solver="ECOS" if "ECOS" in cp.installed_solvers() else "SCS", max_iter=20),
    ),
    "Newton's method": ("stablecvx._engine.dual._solver", "newton", keep_theta, dwr()),
    "least squares": ("stablecvx._engine.steps._newton", "solve_within_balls", shrunk, dwr()),
    "the L1 ball": (
        "stablecvx._engine.steps._newton",
        "solve_within_balls",
        shrunk,
        dwr(lambda1=1.0),
    ),
    "the sphere": ("stablecvx._engine.steps._newton", "step_on_sphere", shrunk, crlr),
    "the balls, under signs": ("stablecvx._engine.solvers._conic", "newton", keep_theta, SIGNS),
    "Clarabel's models": (CLARABEL, "solve_via_data", off_target, SIGNS),
    "Clarabel's beta step": (CLARABEL, "solve_via_data", off_target, ABSOLUTE),
    "Clarabel's whole problem": (CLARABEL, "solve_via_data", off_target, CONVEX),
}


@pytest.mark.parametrize("routine", ROUTINES)
def test_the_certificate_refuses_a_broken_routine_s_answer(routine, monkeypatch):
    home, name, breaking, fit = ROUTINES[routine]
    assert fit().converged
    home = resolve_name(home) if isinstance(home, str) else home
    monkeypatch.setattr(home, name, breaking(getattr(home, name)))
    try:
        certificate = fit()
    except (SolverFailure, stablecvx.InfeasibleBoundsError):
        return  # there was no feasible point to judge
    assert not certificate.converged and certificate.scope == "none"


@pytest.mark.parametrize("takes", ["qp", "socp", "conic"])
@pytest.mark.parametrize("estimator", [DWR, CRLR])
def test_a_beta_solver_that_fails_fails_the_fit(estimator, takes):
    def fails(problem, accuracy, start):
        return Answer(0 * problem.q, 0 * problem.b, "solver_error", 0)

    register_solver(name := f"FAILS_{takes.upper()}", fails, takes=takes)
    with pytest.raises(cp.SolverError, match=f"{name} failed on the beta step"):
        estimator(solver="DUAL", beta_solver=name).fit(X, y if estimator is DWR else y > 0)


def test_the_history_counts_the_package_s_help():
    ours, theirs = (DWR(solver=name).fit(X, y).history_ for name in ("DUAL", "CLARABEL"))
    assert ours["newton_steps"].sum() == 0 and (theirs["newton_steps"] >= 1).all()
    assert theirs["corrections"].sum() > 0


def test_a_user_s_scip_parameters_join_our_tolerances():
    pytest.importorskip("pyscipopt")
    options = {"scip_params": {"limits/time": 50}}
    step = stablecvx.programs.DWRProgram(X, y).beta_step(np.ones(80))
    given = stablecvx.solvers.solve_step(step, "SCIP", **options).settings["scip_params"]
    assert given == {"limits/time": 50, "numerics/feastol": 1e-7, "limits/gap": 1e-7}
