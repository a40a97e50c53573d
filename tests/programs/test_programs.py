import cvxpy as cp
import numpy as np
import pytest
from oracles import BALANCE, ESTIMATOR, PROGRAM, TERMS, all_active, both, uncentred

from stablecvx.programs import CRLRProgram, DWRProgram


@both
@pytest.mark.parametrize("masked", [False, True])
def test_cvxpy_terms_are_the_printed_formulas(kind, masked):
    rng = np.random.default_rng(0)
    X, y = uncentred(kind, p=4)
    mask = rng.random((4, 4)) < 0.6 if masked else None
    program = PROGRAM[kind](X, y, balance_mask=mask)
    W, beta = rng.random(len(X)), rng.standard_normal(4)
    program.W.value, program.beta.value, program.intercept.value = W, beta, 0.3
    expected = TERMS[kind](X, y, W, beta, 0.3, mask)
    assert program.objective.value == pytest.approx(expected.pop("objective"))
    assert {name: term.value for name, term in program.terms.items()} == pytest.approx(expected)


@both
def test_constraints_tell_a_good_point_from_a_bad_one(kind):
    X, y, bounds = all_active(kind)
    model = ESTIMATOR[kind](**bounds, solver="DUAL").fit(X, y)
    program = PROGRAM[kind](X, y, **bounds)
    program.W.value, program.beta.value = model.weights_, model.coef_.ravel()
    assert set(program.constraints) == set(bounds)
    assert all(constraint.value() for constraint in program.constraints.values())
    program.W.value = np.full(len(X), 2 * model.weights_.mean())
    program.beta.value = 2 * model.coef_.ravel()
    assert not any(constraint.value() for constraint in program.constraints.values())


@both
def test_steps_are_convex_and_a_solution_is_their_fixed_point(kind):
    X, y, bounds = all_active(kind)
    model = ESTIMATOR[kind](**bounds, solver="DUAL").fit(X, y)
    program = PROGRAM[kind](X, y, **bounds)
    assert not program.problem().is_dcp()
    for step in (
        program.beta_step(model.weights_),
        program.weight_step(model.coef_.ravel(), model.weights_),
    ):
        assert step.is_dcp()
        assert step.solve(solver="CLARABEL") == pytest.approx(model.objective_, rel=1e-6)


@pytest.mark.parametrize("scales", [(1, 1, 1), (30, 1, 0.1)])
def test_dwr_step_is_an_inner_approximation(scales):
    X, y = uncentred("dwr")
    X, ones, rng = X * scales, np.ones(len(X)), np.random.default_rng(0)
    program = DWRProgram(X, y, lambda2=1.0, lambda4=0.5)
    cone = program.weight_step(np.zeros(3), ones).constraints[0].args[0]
    for W in [ones, *rng.exponential(size=(50, len(X)))]:
        program.W.value = W
        printed = np.sqrt(TERMS["dwr"](X, y, W, np.zeros(3), 0)["lambda2"])
        if W is ones:
            unit = printed / cone.value
        assert printed <= cone.value * unit * (1 + 1e-9)


@both
def test_penalised_problem_uses_the_same_terms(kind):
    X, y = uncentred(kind)
    program = PROGRAM[kind](X, y)
    W, beta = np.linspace(0.1, 1, len(X)), np.array([1.0, -2, 0.5])
    program.W.value, program.beta.value, program.intercept.value = W, beta, 0.0
    terms = TERMS[kind](X, y, W, beta, 0)
    expected = terms["objective"] + 2 * terms["lambda1"] + 3 * terms["lambda3"]
    assert program.penalized(mu1=2.0, mu3=3.0).objective.value == pytest.approx(expected)


@both
def test_an_infinite_bound_drops_its_constraint(kind):
    assert BALANCE[kind] not in PROGRAM[kind](*uncentred(kind)).constraints


def test_automatic_thresholds():
    rng = np.random.default_rng(0)
    X = np.column_stack([rng.choice([3, 7], 101), rng.normal(size=101), rng.normal(50, 1, 101)])
    program = CRLRProgram(X, X[:, 1] > 0)
    assert list(program.thresholds[:2]) == [5, 0]
    assert np.array_equal(program.treated[:, 2], X[:, 2] > np.median(X[:, 2]))
    with pytest.raises(ValueError, match="column 0 empty"):
        CRLRProgram(X, X[:, 1] > 0, binarize=0.0)


@pytest.mark.parametrize(
    ("constraints", "message"),
    [
        (lambda W, beta: [W[0] <= beta[0]], "W alone or on the others alone"),
        (lambda W, beta: [cp.max(W) >= 1], "not a convex function"),
        (lambda W, beta: [True], "not a CVXPY constraint"),
    ],
)
def test_unusable_extra_constraints_are_refused(constraints, message):
    with pytest.raises(ValueError, match=message):
        DWRProgram(*uncentred("dwr"), constraints=constraints)
