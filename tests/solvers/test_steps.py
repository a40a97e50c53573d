import contextlib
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
from stablecvx.programs import DWRProgram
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


@pytest.mark.parametrize("size", [(60, 3), (3000, 6)])
def test_auto_is_dual_at_every_size_unless_the_options_are_clarabels(size):
    X, y = uncentred("dwr", *size)
    keyed = {"CLARABEL": {"max_iter": 1}, "DUAL": {"max_iter": 500}}
    assert DWR().fit(X, y).solver_ == DWR(solver_options=keyed).fit(X, y).solver_ == "DUAL"
    assert DWR(solver_options={"tol_feas": 1e-8}).fit(X[:300], y[:300]).solver_ == "CLARABEL"
    assert DWR(solver_options={"warm_start": False}).fit(X, y).solver_ == "DUAL"
    with pytest.raises(SolverFailure, match="DUAL"):
        DWR(solver_options={"max_iter": 1}).fit(X, y)
    with pytest.raises(SolverFailure, match="CLARABEL"):
        DWR(solver_options=keyed, constraints=lambda W, beta: [cp.norm1(W - 1) <= len(X)]).fit(X, y)
    with pytest.raises(ValueError, match="options for OSQP, which is not in use"):
        DWR(solver_options={"OSQP": {}}).fit(X, y)


def test_an_edited_constraint_is_obeyed_or_refused():
    X, y = uncentred("dwr")
    program, W = DWRProgram(X, y, lambda1=5.0, lambda2=1.0, lambda3=1.5), np.ones(60)
    program.constraints["lambda1"] = cp.norm1(program.beta) <= 0.5
    program.beta_step(W).solve(method="DUAL")
    assert np.abs(program.beta.value).sum() == pytest.approx(0.5)
    program.constraints["lambda3"] = program.W <= 1.5
    program.weight_step(program.beta.value, W).solve(method="DUAL")
    assert program.W.value.max() == pytest.approx(1.5)
    program.constraints["lambda3"] = cp.norm1(program.W - 1) <= 30
    step = program.weight_step(program.beta.value, W)
    with pytest.raises(ValueError, match="DUAL cannot take this weight step.*norm1.* <= 30"):
        step.solve(method="DUAL")
    solve_step(step, "auto")
    assert step.solver_stats.solver_name == "CLARABEL"
    assert np.abs(program.W.value - 1).sum() == pytest.approx(30)


@pytest.mark.parametrize("solver", ["auto", "OSQP"])
def test_an_edited_parameter_is_obeyed_or_refused(solver):
    step = frozen("dwr")[1]
    before = step.solve(method="DUAL")
    step.param_dict["sqrt_lambda3"].value *= 1.1
    with pytest.raises(ValueError, match="parameters have been changed"):
        step.solve(method="DUAL")
    found = solve_step(step, solver).value
    assert found == pytest.approx(step.solve(solver="CLARABEL"), rel=1e-6)
    assert found < 0.99 * before


@both
@pytest.mark.parametrize("solver", ["DUAL", "CLARABEL", "OSQP"])
@pytest.mark.parametrize("balance", [0.5, 0.0])
def test_every_dual_value_and_the_statistics_are_written(kind, solver, balance):
    X, y = uncentred(kind, 100)
    W = np.full(100, 1.0 if kind == "dwr" else 0.01)
    at = TERMS[kind](X, y, W, np.zeros(3), 0)
    bounds = {
        BALANCE[kind]: balance * at[BALANCE[kind]],
        DISPERSION[kind]: 2 * at[DISPERSION[kind]],
    }
    program = PROGRAM[kind](X, y, **bounds, constraints=lambda V, beta: [V @ y == W @ y])
    ours, theirs = (program.weight_step(np.ones(3), W) for _ in "ab")
    value = theirs.solve(solver="CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    expected = [np.array(constraint.dual_value) for constraint in theirs.constraints]
    solve_step(ours, solver)
    assert (ours.status, ours.solver_stats.solver_name) == (cp.OPTIMAL, solver)
    assert ours.value == pytest.approx(value, rel=1e-6) and ours.solution.opt_val == ours.value
    assert ours.solver_stats.num_iters > 0 and ours.solver_stats.solve_time > 0
    for constraint, dual in zip(ours.constraints, expected):
        assert constraint.dual_value == pytest.approx(dual, abs=2e-3 * max(abs(dual).max(), 1e-2))


@pytest.mark.parametrize(
    ("solver", "options", "statuses"),
    [
        ("SCS", {"max_iters": 5}, [cp.OPTIMAL_INACCURATE, cp.SOLVER_ERROR]),
        *((name, {"max_iter": 1}, [cp.USER_LIMIT]) for name in ("CLARABEL", "OSQP", "DUAL")),
    ],
)
def test_a_starved_step_is_not_called_optimal(solver, options, statuses):
    step = frozen("dwr")[1]
    step.solve(solver="CLARABEL")
    with contextlib.suppress(SolverFailure):
        solve_step(step, solver, **options)
    assert step.status in statuses


@pytest.mark.parametrize("accuracy", [1e-1, 1e-2, 1e-3])
def test_a_rough_step_is_optimal_only_if_its_constraints_hold(accuracy):
    step = frozen("crlr")[1]
    solve_step(step, "SCS", accuracy=accuracy)
    sizes = [max(np.abs(side.value).max() for side in each.args) for each in step.constraints]
    holds = all(np.max(x.violation()) <= 1e-6 * size for x, size in zip(step.constraints, sizes))
    assert step.status == (cp.OPTIMAL if holds else cp.OPTIMAL_INACCURATE)


@pytest.mark.parametrize("solver", ["DUAL", "CLARABEL", "OSQP"])
def test_an_infeasible_step_says_so(solver):
    step = DWRProgram(*uncentred("dwr"), lambda2=1e-3, lambda3=1.01).weight_step([1] * 3, [1] * 60)
    with pytest.raises(SolverFailure) as failure:
        solve_step(step, solver)
    assert failure.value.status == step.status
    if solver == "OSQP":  # a sequence of QPs may run out of iterations before it can tell
        assert step.status in (cp.INFEASIBLE, cp.USER_LIMIT)
    else:
        assert (step.status, step.value) == (cp.INFEASIBLE, math.inf)


@both
def test_a_step_prints_in_the_papers_units_and_its_dual_values_give_the_duals(kind):
    X, y, bounds = all_active(kind)
    model = ESTIMATOR[kind](**bounds, tol=1e-7).fit(X, y)
    program = PROGRAM[kind](X, y, **bounds)
    step = program.weight_step(model.coef_.ravel(), model.weights_)
    step.solve(solver="CLARABEL")
    for text in map(str, (step, program.beta_step(model.weights_))):
        assert len(text.splitlines()) <= 12 and len(text) < 600 and "numbers>" not in text
    for name, constraint in step.bounds.items():
        root = math.sqrt(bounds[name])
        assert f"<= sqrt_{name}" in str(step) and constraint.args[1].value == pytest.approx(root)
        assert constraint.dual_value / (2 * root) == pytest.approx(model.duals_[name], rel=1e-3)


def test_a_lifted_matrix_that_cannot_fit_is_refused():
    with pytest.raises(ValueError, match=r"pairs x 10,000 rows.* about [\d,]+ GB.*DUAL"):
        DWR(solver="OSQP").fit(*uncentred("dwr", 10_000, 800))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "simplex"}, "Unknown solver 'simplex'"),
        ({"solver": "XPRESS"}, "XPRESS is not installed"),
        ({"solver": "GRADIENT"}, "penalised"),
        ({"solver": "DUAL", "solver_options": {"eps": 1}}, "no option 'eps'"),
        ({"solver": "DUAL", "constraints": lambda W, beta: [cp.norm1(W - 1) <= 30]}, "norm1"),
        (
            {"solver": "OSQP", "constraints": lambda W, beta: [cp.sum(cp.entr(W)) >= -30]},
            "only linear",
        ),
    ],
)
def test_unusable_solvers_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        DWR(**options).fit(*uncentred("dwr"))
