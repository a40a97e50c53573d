import math

import cvxpy as cp
import numpy as np
import pytest
from oracles import (
    BALANCE,
    DISPERSION,
    ESTIMATOR,
    PROGRAM,
    TERMS,
    all_active,
    both,
    needs,
    uncentred,
)

from stablecvx import DWR, SolverFailure
from stablecvx.solvers import solve_step


def frozen(kind):
    X, y, bounds = all_active(kind)
    start = ESTIMATOR[kind](**bounds, solver="DUAL", scheme="two_stage").fit(X, y)
    program = PROGRAM[kind](X, y, **bounds)
    return program.beta_step(start.weights_), program.weight_step(
        start.coef_.ravel(), start.weights_
    )


def assert_feasible(problem):
    assert all(np.max(constraint.violation()) < 1e-6 for constraint in problem.constraints)


@both
@pytest.mark.parametrize("solver", ["DUAL", "CLARABEL", "OSQP", "SCS", "PIQP", "ECOS", "HIGHS"])
def test_solvers_agree_with_the_step_as_written(kind, solver):
    needs(solver)
    for problem in frozen(kind):
        expected = problem.solve(solver="CLARABEL")
        duals = [float(np.ravel(bound.dual_value)[0]) for bound in problem.bounds.values()]
        for variable in problem.variables():
            variable.value = None
        assert solve_step(problem, solver).value == pytest.approx(expected, rel=1e-5)
        assert_feasible(problem)
        found = [bound.dual_value for bound in problem.bounds.values()]
        assert found == pytest.approx(duals, rel=1e-2, abs=1e-4 * expected)


def test_dual_is_a_registered_method_for_unchanged_steps_only():
    problem = frozen("dwr")[1]
    assert problem.solve(method="DUAL") == pytest.approx(problem.solve(solver="CLARABEL"), rel=1e-6)
    with pytest.raises(ValueError, match="unchanged"):
        cp.Problem(problem.objective, problem.constraints).solve(method="DUAL")


@both
@pytest.mark.parametrize("seed", range(25))
def test_dual_matches_clarabel_and_a_looser_bound_never_hurts(kind, seed):
    rng = np.random.default_rng(seed)
    n, p = rng.integers(40, 120), rng.integers(2, 6)
    X, y = uncentred(kind, n, p, seed)
    X = X * 10 ** rng.uniform(-1, 1, p)
    W = np.full(n, 1.0 if kind == "dwr" else 1 / n)
    beta = rng.standard_normal(p) / X.std(axis=0)
    at = TERMS[kind](X, y, W, beta, 0)
    l1, mean = ("lambda1", "lambda4") if kind == "dwr" else ("lambda4", "lambda5")
    bounds = {
        BALANCE[kind]: at[BALANCE[kind]] * rng.choice([0.7, 1.05, 50, math.inf]),
        DISPERSION[kind]: at[DISPERSION[kind]] * rng.choice([1.3, 3, 30, math.inf]),
        mean: rng.choice([0, 1e-3, 0.1]),
        l1: at[l1] * rng.choice([0.01, 0.3, math.inf]),
    }
    if kind == "crlr":
        bounds["lambda3"] = at["lambda3"] * rng.choice([0.001, 0.1, 100])

    def optima(bounds, **how):
        program, values = PROGRAM[kind](X, y, **bounds), []
        for problem in program.beta_step(W), program.weight_step(beta, W, 0.0):
            values.append(problem.solve(**how))
            assert_feasible(problem)
        return np.array(values)

    ours = optima(bounds, method="DUAL")
    assert ours == pytest.approx(optima(bounds, solver="CLARABEL"), rel=1e-5, abs=1e-7)
    name = rng.choice(list(bounds))
    looser = optima({**bounds, name: 1.5 * bounds[name] + 1e-6}, method="DUAL")
    assert np.all(looser <= ours * (1 + 1e-7) + 1e-9)


@both
@pytest.mark.parametrize(("n", "p"), [(400, 18), (120, 42)])
def test_dual_is_right_where_its_hessian_is_only_approximate(kind, n, p):
    X, y = uncentred(kind, n, p)
    X[3:, 0] = -1.0  # a rare group
    W = np.full(n, 1.0 if kind == "dwr" else 1 / n)
    at = TERMS[kind](X, y, W, np.zeros(p), 0)
    bounds = {BALANCE[kind]: 0.7 * at[BALANCE[kind]], DISPERSION[kind]: 2 * at[DISPERSION[kind]]}
    problem = PROGRAM[kind](X, y, **bounds).weight_step(np.full(p, 0.1), W)
    assert problem.solve(method="DUAL") == pytest.approx(problem.solve(solver="CLARABEL"), rel=1e-5)


def test_steps_may_use_different_solvers():
    X, y, bounds = all_active("dwr")
    options = {"OSQP": {"max_iter": 90_000}}
    mixed = DWR(**bounds, solver="dual", beta_solver="OSQP", solver_options=options).fit(X, y)
    assert mixed.solver_ == "DUAL+OSQP"
    assert mixed.objective_ == pytest.approx(DWR(**bounds).fit(X, y).objective_, rel=1e-7)


@pytest.mark.parametrize("solver", ["CLARABEL", "OSQP", "DUAL"])
def test_options_reach_the_solver_and_there_is_no_fallback(solver):
    model = DWR(solver=solver, solver_options={"max_iter": 1})
    with pytest.raises(SolverFailure, match=f"{solver} failed on the weight step"):
        model.fit(*uncentred("dwr"))
    assert not hasattr(model, "weights_")


def test_auto_chooses_by_size():
    assert DWR().fit(*uncentred("dwr")).solver_ == "CLARABEL"
    assert DWR().fit(*uncentred("dwr", 1000, 10)).solver_ == "DUAL"


def test_a_lifted_matrix_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match=r"pairs x 10,000 rows, about [\d,]+ GB.*DUAL"):
        DWR(solver="OSQP").fit(*uncentred("dwr", 10_000, 800))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "simplex"}, "Unknown solver 'simplex'"),
        ({"solver": "XPRESS"}, "XPRESS is not installed"),
        ({"solver": "GRADIENT"}, "penalised"),
        ({"solver": "DUAL", "solver_options": {"eps": 1}}, "no option 'eps'"),
        ({"solver": "DUAL", "constraints": lambda W, beta: [W <= 3]}, "extra constraints"),
        ({"solver": "OSQP", "constraints": lambda W, beta: [cp.norm(W) <= 30]}, "only linear"),
    ],
)
def test_unusable_solvers_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        DWR(**options).fit(*uncentred("dwr"))
