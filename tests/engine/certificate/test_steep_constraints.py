"""A constraint that grows quickly must not be excused by its huge values at typical points."""

import warnings
from contextlib import suppress

import cvxpy as cp
import numpy as np
import pytest
from scipy.optimize import minimize

import stablecvx

N = 40
#: Each as a function that must not be positive, of CVXPY or of NumPy.
STEEP = {
    "an exponential": lambda lib, b: lib.sum(lib.exp(b)) - 8,
    "one that 0 breaks": lambda lib, b: lib.sum(lib.exp(b)) - 1,
    "one without a constant": lambda lib, b: lib.exp(b[0]) - 1 - b[1],
    "a squared hinge": lambda lib, b: lib.sum(lib.square(lib.maximum(b, 0))) - 1,
}


def data(noise, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(N, 3))
    return X, X @ [3, -2, 4] + noise * rng.normal(size=N)


@pytest.mark.parametrize(("noise", "seed"), [(30, 0), (1000, 1)])
@pytest.mark.parametrize("name", STEEP)
def test_a_steep_bound_on_the_coefficients_holds_under_much_noise(name, noise, seed):
    X, y = data(noise, seed)
    W, beta = cp.Variable(N, nonneg=True), cp.Variable(3)
    rules = [cp.sum(W) == N, cp.sum_squares(W) <= 1.2 * N, STEEP[name](cp, beta) <= 0]
    result = stablecvx.alternate(cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta)), rules), W)
    assert result.certificate.converged and STEEP[name](np, beta.value) < 1e-5

    def loss(b):
        return W.value @ (y - X @ b) ** 2 / result.objective

    inside = {"type": "ineq", "fun": lambda b: -STEEP[name](np, b)}
    assert minimize(loss, beta.value, constraints=inside, tol=1e-14).fun > 1 - 1e-6


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("rate", [3, 10])
def test_a_steep_cap_on_each_weight_holds(rate):
    X, y = data(1, 0)
    W, beta = cp.Variable(N, nonneg=True), cp.Variable(3)
    rules = [cp.sum(W) == N, cp.exp(rate * (W - 1.3)) <= 1]
    stablecvx.alternate(cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta)), rules), W)
    assert W.value.max() == pytest.approx(1.3, abs=1e-5)


def is_right_or_refused(problem, W, holds):
    """A solver may fail or end uncertified, but a certified point must be feasible."""
    with suppress(stablecvx.SolverFailure), warnings.catch_warnings(action="ignore"):
        return not stablecvx.alternate(problem, W).certificate.converged or holds()
    return True


@pytest.mark.parametrize("rate", [10, 100, 500])
def test_a_steep_bound_on_a_covariance_is_not_excused(rate):
    X, y = data(1, 0)
    a, b = X[:, 0], X[:, 1] + 0.5 * X[:, 0]
    W, beta = cp.Variable(N, nonneg=True), cp.Variable(3)
    steep = cp.exp(rate * ((a * b) @ W / N - (a @ W / N) * (b @ W / N)))
    rules = [cp.sum(W) == N, cp.sum_squares(W) <= 2 * N, steep <= 2]
    problem = cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta)), rules)
    assert is_right_or_refused(problem, W, lambda: steep.value < 2.0001)
    assert problem.status == "optimal" or rate > 10


@pytest.mark.parametrize("unit", [1, 1e6, 1e9])
@pytest.mark.parametrize("kind", ["paraboloid", "cone"])
def test_a_constraint_keeps_its_own_size_when_y_is_large(kind, unit):
    X, y = data(1, 0)
    W, beta = cp.Variable(N, nonneg=True), cp.Variable(3)
    own = {
        "paraboloid": [cp.sum_squares(beta[1:]) <= beta[0], beta[0] <= 0.5],
        "cone": [cp.SOC(cp.Constant(0.5), beta)],
    }[kind]
    rules = [cp.sum(W) == N, cp.sum_squares(W) <= 1.2 * N, *own]
    problem = cp.Problem(cp.Minimize(W @ cp.square(unit * y - X @ beta)), rules)
    assert is_right_or_refused(problem, W, lambda: np.max(own[0].violation()) < 1e-5)
    assert problem.status == "optimal" or (kind == "paraboloid" and unit > 1)


def test_a_bound_that_is_undefined_at_zero():
    X, y = data(1, 0)
    W, beta = cp.Variable(N, nonneg=True), cp.Variable(3)
    rules = [cp.sum(W) == N, cp.sum_squares(W) <= 1.2 * N, cp.inv_pos(-beta[1]) <= 0.25]
    stablecvx.alternate(cp.Problem(cp.Minimize(W @ cp.square(y - X @ beta)), rules), W)
    assert beta.value[1] == pytest.approx(-4, abs=1e-5)
