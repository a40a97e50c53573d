"""The derivatives that come from an expression's tree, and DUAL's twins of the papers' trees."""

import math

import cvxpy as cp
import numpy as np
import pytest
from oracles import BALANCE, PROGRAM, both, uncentred
from scipy import sparse

from stablecvx.solvers import Solvers
from stablecvx.steps import DerivedNorm, Tape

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
    term = DerivedNorm(expression, W, 1.0)
    jacobian = term.jacobian(term.moments(at))
    assert jacobian.T @ jacobian == pytest.approx(expected.T @ expected, rel=1e-6, abs=1e-6)
    local, moved = term.linearise(term.moments(at), at), at + 1e-5 * np.sin(np.arange(12))
    near = local.jacobian @ (term.basis @ moved) + local.offset
    assert near == pytest.approx(term.residual(term.moments(moved)), rel=1e-7, abs=1e-7)


def awkward(kind, free_total):
    """A program with a mask, a rare flag, a constant, a large mean and unequal scales."""
    X, y = uncentred(kind, 80, 4)
    X = np.c_[X * [1, 30, 0.1, 1] + [0, 0, 50, 0], np.arange(80) > 2, np.full(80, 2.0)]
    total = {"lambda4" if kind == "dwr" else "lambda5": 0.01 * free_total}
    mask = np.random.default_rng(1).random((6, 6)) < 0.7
    task = PROGRAM[kind](X, y, **{BALANCE[kind]: 1.0}, **total, balance_mask=mask).derive()
    W = np.random.default_rng(2).exponential(size=80)
    return task, Solvers.assign(task, "DUAL").accelerate(task), W / W.mean() * task.unit


@both
@pytest.mark.parametrize("free_total", [False, True])
def test_the_balance_twin_is_the_programs_expression(kind, free_total):
    stated, fast, W = awkward(kind, free_total)
    W = W * (0.95 if free_total else 1)
    (_, term), (_, twin) = stated.non_convex[0], fast.non_convex[0]
    stated.W.value = W
    assert twin is not term
    printed = stated.constraints[BALANCE[kind]].args[0].value
    assert twin.value(twin.moments(W)) == pytest.approx(printed)
    # With the total fixed, only directions that keep it matter.
    along = np.eye(80) - (0 if free_total else 1 / 80)
    gradients = [each.gradient(each.moments(W)) @ along for each in (term, twin)]
    assert gradients[1] == pytest.approx(gradients[0], rel=1e-7, abs=1e-9 * abs(gradients[0]).max())
    grams = [(J := each.jacobian(each.moments(W)) @ along).T @ J for each in (term, twin)]
    assert grams[1] == pytest.approx(grams[0], abs=1e-9 * grams[0].max())
    for ours, theirs in zip(twin.kept_rows(W), term.kept_rows(W)):
        assert ours == pytest.approx(theirs)


@both
def test_the_loss_twin_is_the_programs_expression(kind):
    stated, fast, W = awkward(kind, False)
    loss, twin = stated.coefficients.loss, fast.coefficients.loss
    theta = np.array([-2, 0.3, 0.01, 0.05, -0.2, 0.1, 0.1])
    stated.W.value, stated.source.intercept.value, stated.source.beta.value = W, -2, theta[1:]
    assert twin is not loss
    assert twin.at(theta).value(W) == pytest.approx(stated.source.objective.value)
    assert twin.at(theta).losses == pytest.approx(loss.at(theta).losses)
    ours, theirs = twin.model(W, theta), loss.model(W, theta)
    steps = [model.complete(model.centre + model.newton) for model in (ours, theirs)]
    assert steps[0] == pytest.approx(steps[1], rel=1e-4)
    assert math.dist(steps[0], theta) > 0.1 and len(ours.null) == len(theirs.null) == 1
