"""The derivatives that come from an expression's tree, and the closed forms that stand for it."""

import by_hand
import cvxpy as cp
import numpy as np
import pytest
from oracles import BALANCE, PROGRAM, both, uncentred
from scipy import sparse

from stablecvx._engine.autodiff import Tape
from stablecvx._engine.form import Reader
from stablecvx._engine.moments import Passes
from stablecvx._engine.terms import ClosedForm, Counts, GeneralBalance, WeightSpace, WrittenNorm

RANDOM = np.random.default_rng(0)
A, B = RANDOM.normal(size=(2, 12, 3))


@pytest.mark.parametrize(
    "build",
    [
        lambda W: A.T @ cp.multiply(W[:, None], B) - cp.outer(A.T @ W, W @ B),
        lambda W: A.T @ cp.diag(W) @ B / cp.sum(W),
        lambda W: cp.sum(cp.multiply(A, W[:, None]), axis=0) / (W @ B**2),
        lambda W: cp.log(sparse.csr_array(A.T**2) @ W) * cp.exp(W[0]),
        lambda W: cp.hstack([cp.sqrt(W[::3]), [2.0], cp.entr(W[[1, 1, 5]])]),
        lambda W: cp.reshape(W, (3, 4), order="C") @ cp.reshape(W, (4, 3), order="F"),
        lambda W: cp.vstack([cp.cumsum(W) ** 3, cp.logistic(-W)]).T,
        lambda W: cp.log_sum_exp(A.T @ W + 1) + cp.quad_over_lin(W, W[0]) - cp.huber(W[1], 0.3),
        lambda W: cp.kl_div(W[:6], W[6:]) + cp.rel_entr(W[6:], W[:6] + 1),
    ],
)
def test_values_and_derivatives_match_cvxpy_and_finite_differences(build):
    W, at = cp.Variable(12, nonneg=True), np.linspace(0.5, 2, 12)
    expression = build(W)

    def value(point):
        W.value = point
        return np.ravel(expression.value, order="F")

    expected = np.array([value(at + 1e-6 * e) - value(at - 1e-6 * e) for e in np.eye(12)]).T / 2e-6
    tape, cotangent = Tape(expression, [W]), np.cos(np.arange(expression.size))
    values = tape.forward([at])
    assert np.ravel(values[tape.root], order="F") == pytest.approx(value(at))
    assert tape.gradient(values, cotangent)[0] == pytest.approx(
        cotangent @ expected, rel=1e-6, abs=1e-7
    )
    stated = WrittenNorm(expression, WeightSpace(W, 1.0, Counts(12)), reduced=True)
    for term in stated, (general := GeneralBalance(stated, Passes())):
        moments = term.moments(at)
        jacobian = term.jacobian(moments, np.ones(general.residuals, dtype=bool))
        assert jacobian.T @ jacobian == pytest.approx(expected.T @ expected, rel=1e-6, abs=1e-6)
        assert term.gradient(moments) == pytest.approx(2 * value(at) @ expected, rel=1e-6, abs=1e-5)
    line, moved = general.linearise(moments, at), general.moments(at + 1e-5 * np.sin(np.arange(12)))
    near = general.natural_size * (line.jacobian @ moved + line.offset)[: general.residuals]
    assert near == pytest.approx(general.residual(moved), rel=1e-7, abs=1e-7)


def awkward(kind, free_total):
    """A program with a mask, a rare flag, a constant, a large mean and unequal scales."""
    X, y = uncentred(kind, 80, 4)
    X = np.c_[X * [1, 30, 0.1, 1] + [0, 0, 50, 0], np.arange(80) > 2, np.full(80, 2.0)]
    total = {"lambda4" if kind == "dwr" else "lambda5": 0.01 * free_total}
    mask = np.random.default_rng(1).random((6, 6)) < 0.7
    program = PROGRAM[kind](X, y, **{BALANCE[kind]: 1.0}, **total, balance_mask=mask)
    W = np.random.default_rng(2).exponential(size=80)
    return program, W / W.mean() * program.uniform_weight


@both
@pytest.mark.parametrize("free_total", [False, True])
def test_the_closed_form_is_the_programs_expression(kind, free_total):
    program, W = awkward(kind, free_total)
    program.W.value = W * (0.95 if free_total else 1)
    W = program.W.value / program.uniform_weight
    ((_, form),) = program.form().balances
    assert isinstance(form, ClosedForm)
    assert form.value(form.moments(W)) == pytest.approx(program.terms[BALANCE[kind]].value)
    # With the total fixed, only directions that keep it matter.
    along, gradients, grams = np.eye(80) - (0 if free_total else 1 / 80), [], []
    for term in form.written, form:
        moments = term.moments(W)
        jacobian = term.jacobian(moments, np.ones(len(term.residual(moments)), dtype=bool)) @ along
        gradients.append(term.gradient(moments) @ along)
        grams.append(jacobian.T @ jacobian)
    assert gradients[1] == pytest.approx(gradients[0], rel=1e-7, abs=1e-9 * abs(gradients[0]).max())
    assert grams[1] == pytest.approx(grams[0], abs=1e-9 * grams[0].max())
    for ours, theirs in zip(form.kept_rows(W), form.written.kept_rows(W)):
        assert ours == pytest.approx(theirs)


@pytest.mark.parametrize(
    ("name", "closed"),
    [
        ("loop", True),
        ("diag", True),
        ("crlr loop", True),
        ("fourier", True),
        ("correlations", False),
    ],
)
def test_values_and_not_the_spelling_decide_on_a_closed_form(name, closed):
    problem, W = by_hand.build(name, *uncentred("dwr"))
    ((_, term),) = Reader(W).read_problem(problem).balances
    assert isinstance(term, ClosedForm) == closed


def test_a_term_that_is_nearly_a_covariance_gets_no_closed_form():
    W = cp.Variable(12, nonneg=True)
    nearly = A.T @ cp.diag(W) @ A / 12 - (1 + 1e-6) * cp.outer(W @ A, W @ A) / 144
    problem = cp.Problem(cp.Minimize(W[0]), [cp.sum_squares(nearly) <= 1, cp.sum(W) == 12])
    assert isinstance(Reader(W).read_problem(problem).balances[0][1], GeneralBalance)


@pytest.mark.parametrize(
    "rows",
    [
        lambda eta: cp.square(eta[:, 0] - B[:, 0]) + cp.huber(B[:, 1] * 0.1 - eta[:, 1], 1.5),
        lambda eta: cp.logistic(cp.multiply(B[:, 0], eta[:, 0])) + cp.exp(eta[:, 1] / 3),
        lambda eta: cp.log_sum_exp(cp.hstack([eta, np.zeros((12, 1))]), axis=1) - eta[:, 0],
        lambda eta: cp.square(cp.logistic(eta[:, 0])) + cp.square(eta[:, 1]),
    ],
)
def test_newtons_step_matches_finite_differences_of_cvxpys_value(rows):
    W, C, level = cp.Variable(12, nonneg=True), cp.Variable((3, 2)), cp.Variable()
    objective = W @ (rows(A @ C + level) + cp.square(A @ C[:, 0]) / 9)
    problem = cp.Problem(cp.Minimize(objective), [cp.sum(W) == 12])
    block = Reader(W).read_problem(problem).coefficients
    W.value, theta = np.linspace(0.5, 1.5, 12), np.cos(np.arange(7)) / 3

    def value(at):
        level.value, C.value = at[0], at[1:].reshape((3, 2), order="F")
        return objective.value

    def slopes(function, at, step=1e-4):
        return np.array([function(at + e) - function(at - e) for e in step * np.eye(7)]) / (
            2 * step
        )

    gradient, hessian = slopes(value, theta), slopes(lambda at: slopes(value, at), theta)
    model = block.expand(W.value, theta).model
    assert block.loss.at(theta).value(W.value) == pytest.approx(value(theta))
    step = model.complete(model.centre + model.newton) - theta
    assert step == pytest.approx(-np.linalg.solve(hessian, gradient), rel=1e-4, abs=1e-5)
