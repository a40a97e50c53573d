"""Programs that users write get DUAL, in any spelling, and Clarabel's answer."""

import copy

import by_hand
import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from oracles import uncentred
from scipy import sparse
from scipy.special import xlogy
from sklearn.preprocessing import scale

from stablecvx import DWR, alternate
from stablecvx.datasets import make_selection_bias
from stablecvx.solvers import solve_step

X, y = uncentred("dwr", 90, 4)
N, OFF = len(y), 1 - np.eye(4)


def assert_feasible(problem):
    """By CVXPY's own evaluation."""
    for constraint in problem.constraints:
        size = max(1e-3, *(np.abs(side.value).max() for side in constraint.args))
        assert np.max(constraint.violation()) <= 1e-6 * size


def assert_matches_clarabel(problem, W, rel=1e-6):
    expected = alternate(problem, W, "CLARABEL").objective
    duals = [copy.copy(constraint.dual_value) for constraint in problem.constraints]
    result = alternate(problem, W)
    assert (result.solver, result.fallbacks) == ("DUAL", {})
    assert result.certificate.converged and result.certificate.gap is None
    assert problem.objective.value == pytest.approx(expected, rel=rel)
    assert_feasible(problem)
    for constraint, dual in zip(problem.constraints, duals):
        size = max(np.abs(dual).max(), 1e-3)
        assert constraint.dual_value == pytest.approx(dual, abs=0.02 * size)


@pytest.mark.parametrize("name", [*by_hand.NAMES, "cap and entropy"])
def test_each_of_the_twelve_reaches_clarabels_objective(name):
    data = make_selection_bias(120, 6, r=1.5, random_state=0)
    assert_matches_clarabel(*by_hand.build(name, data.X, data.y))


def dwr(W, *more, balance=None, dispersion=None, loss=None, penalty=0):
    balance = by_hand.usual_balance(X, W) <= 0.8 if balance is None else balance
    dispersion = cp.sum_squares(W) <= 1.5 * N if dispersion is None else dispersion
    loss = W @ cp.square(y - X @ cp.Variable(4)) if loss is None else loss
    return cp.Problem(cp.Minimize(loss + penalty), [balance, dispersion, cp.sum(W) == N, *more])


PRIOR, HALF = np.linspace(0.5, 1.5, N), np.arange(N) % 2
SHAPES = {
    "floors and caps": lambda W: dwr(W, W >= 0.2 * PRIOR, W[::2] <= 1.6),
    "KL": lambda W: dwr(W, dispersion=cp.sum(cp.kl_div(W, PRIOR)) <= 0.35 * N),
    "relative entropy": lambda W: dwr(W, dispersion=cp.sum(cp.rel_entr(W, PRIOR)) <= 0.35 * N),
    "squares and entropy": lambda W: dwr(W, -cp.sum(cp.entr(W)) <= 0.27 * N),
    "weighted squares": lambda W: dwr(W, dispersion=PRIOR @ cp.square(W - 1) <= 0.5 * N),
    "a penalty on entropy": lambda W: dwr(W, penalty=-0.5 * cp.sum(cp.entr(W))),
    "a linear cost": lambda W: dwr(W, penalty=PRIOR @ W),
    "equalities": lambda W: dwr(W, X[:, :2].T @ W == X[:, :2].sum(axis=0)),
    "inequalities": lambda W: dwr(W, HALF @ W <= 0.45 * N, PRIOR @ W <= 9 * N),
    "an affine norm": lambda W: dwr(W, cp.norm(X.T @ (W - 1)) <= 2),
    "two balance terms": lambda W: dwr(W, cp.norm(by_hand.covariances(X**2, W), "fro") <= 2),
    "third moments": lambda W: dwr(
        W,
        balance=cp.sum_squares(X.T @ cp.diag(W) @ X**2 / N - cp.outer(W @ X, W @ X**2) / N**2) <= 9,
    ),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_dual_takes_each_shape_of_step(shape):
    W = cp.Variable(N, nonneg=True)
    assert_matches_clarabel(SHAPES[shape](W), W)


def test_several_outputs_get_newtons_method():
    W, B, level = cp.Variable(N, nonneg=True), cp.Variable((4, 2)), cp.Variable((1, 2))
    Y = np.c_[y, X[:, 1] - y / 2]
    assert_matches_clarabel(dwr(W, loss=W @ cp.sum(cp.square(Y - X @ B - level), axis=1)), W)


def centred(product, W):
    return cp.multiply(OFF, product / N - cp.outer(X.T @ W, W @ X) / N**2)


def pair_by_pair(W):
    means, pairs = X.T @ W / N, zip(*np.triu_indices(4, 1))
    return sum(2 * cp.square((X[:, j] * X[:, k]) @ W / N - means[j] * means[k]) for j, k in pairs)


SPELLINGS = {
    "diag": lambda W: cp.sum_squares(centred(X.T @ cp.diag(W) @ X, W)),
    "rows": lambda W: cp.sum_squares(centred(cp.multiply(X.T, W[None, :]) @ X, W)),
    "transposed": lambda W: cp.norm(centred(cp.multiply(X, W[:, None]).T @ X, W), "fro") ** 2,
    "sparse": lambda W: cp.sum_squares(centred(sparse.csr_array(X.T) @ (cp.diag(W) @ X), W)),
    "squares": lambda W: cp.sum(cp.square(centred(X.T @ cp.multiply(W[:, None], X), W))),
    "loop": lambda W: by_hand.BALANCES["loop"](X, W),
    "pair by pair": pair_by_pair,
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_any_spelling_gives_the_estimators_answer(spelling):
    model, W = (
        DWR(lambda2=0.8, lambda3=1.5, fit_intercept=False).fit(X, y),
        cp.Variable(N, nonneg=True),
    )
    result = alternate(dwr(W, balance=SPELLINGS[spelling](W) <= 0.8), W)
    assert result.solver == "DUAL" and result.certificate.converged
    assert result.objective == pytest.approx(model.objective_, rel=1e-7)
    assert W.value == pytest.approx(model.weights_, abs=1e-3)


@pytest.mark.parametrize(
    ("build", "step", "quoted"),
    [
        (lambda W: dwr(W, dispersion=cp.norm1(W - 1) <= 50), "weight", "norm1(W - 1) <= 50"),
        (lambda W: dwr(W, cp.sum(W**3) <= 3 * N), "weight", "<= 270"),
        (lambda W: dwr(W, loss=W @ cp.abs(y - X @ cp.Variable(4, name="b"))), "beta", "abs("),
    ],
)
def test_a_step_that_dual_cannot_take_goes_to_clarabel_with_its_cause(build, step, quoted):
    W = cp.Variable(N, nonneg=True, name="W")
    result = alternate(problem := build(W), W)
    assert result.certificate.converged and "CLARABEL" in result.solver
    assert list(result.fallbacks) == [f"{step} step"] and quoted in result.fallbacks[f"{step} step"]
    with pytest.raises(ValueError, match=f"DUAL cannot take this {step} step"):
        alternate(problem, W, "DUAL")


def test_an_estimator_says_why_it_used_clarabel():
    model = DWR(constraints=lambda W, beta: [cp.norm1(W - 1) <= 50]).fit(X, y)
    assert "norm1(W - 1) <= 50" in model.fallbacks_["weight step"]
    assert f"Clarabel took the weight step, because {model.fallbacks_['weight step']}." in str(
        model.summary()
    )


def test_the_plain_loop_reaches_the_same_point_in_more_rounds():
    W = cp.Variable(N, nonneg=True)
    quick, plain = (alternate(dwr(W), W, accelerate=each) for each in (True, False))
    assert plain.certificate.converged and plain.rounds > quick.rounds
    assert plain.value(W) == pytest.approx(quick.value(W), abs=1e-3)
    assert plain.history["objective"].is_monotonic_decreasing
    assert set(plain.history["steps"].iloc[1:]) == {2}


def test_a_result_gives_its_two_steps_and_neither_can_improve_it():
    W = cp.Variable(N, nonneg=True)
    result = alternate(dwr(W, W <= 2), W)
    for step in result.weight_step(), result.beta_step():
        assert step.is_dcp()
        assert step.solve(solver="CLARABEL") == pytest.approx(result.objective, rel=1e-6)
        assert solve_step(step).value == pytest.approx(result.objective, rel=1e-6)


def test_a_copy_of_a_solved_problem_can_be_solved():
    W = cp.Variable(N, nonneg=True)
    expected = alternate(problem := dwr(W), W).objective
    assert alternate(*copy.deepcopy((problem, W))).objective == pytest.approx(expected)


def test_a_cap_and_an_entropy_bound_on_king_countys_houses(public_data):
    table = pd.read_csv(public_data / "kc_house/kc_house_data.csv")
    rows = scale(table.drop(columns=["price", "id", "date", "zipcode"]))
    problem, W = by_hand.build("cap and entropy", rows, scale(np.log(table["price"])))
    result = alternate(problem, W)
    assert result.solver == "DUAL" and result.certificate.converged
    assert W.value.max() == pytest.approx(2.5) and np.mean(xlogy(W.value, W.value)) <= 0.5 + 1e-6
    assert_feasible(problem)
