"""Inputs on which a certificate could be false, or a feasible program refused."""

import math
import os
import signal
import subprocess
import sys
import threading
import time

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from oracles import ESTIMATOR, both, needs, terms_of, uncentred
from sklearn import datasets
from sklearn.exceptions import ConvergenceWarning

from stablecvx import CRLR, DWR, ConfounderBalancer, SolverFailure, WeightWarning, one_hot_mask
from stablecvx._engine.dual import DualSolver
from stablecvx._engine.moments import Passes
from stablecvx._engine.terms._recognition import _Probe
from stablecvx.datasets import make_binary_selection_bias, make_selection_bias


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("slack", [lambda W: W <= 1000, lambda W: cp.norm1(W - 1) <= 1e4])
def test_a_slack_constraint_does_not_certify_a_stall(slack):
    data = make_selection_bias(300, 6, random_state=0)
    best = DWR().fit(data.X, data.y)
    options = {"solver": "SCS", "accuracy": 1e-3, "constraints": lambda W, beta: [slack(W)]}
    for max_iter in 3, 500:
        rough = DWR(**best.bounds_, **options, max_iter=max_iter).fit(data.X, data.y)
        assert not rough.certificate_.converged or rough.objective_ <= best.objective_ * (1 + 1e-6)
        assert rough.certificate_.gap is None


@both
def test_a_closed_form_that_is_wrong_is_not_certified(kind, monkeypatch):
    X, y = uncentred(kind)
    over = Passes.over
    shifted = X + 0.01 * np.random.default_rng(0).normal(size=X.shape)
    monkeypatch.setattr(Passes, "over", lambda self, _: over(self, shifted))
    monkeypatch.setattr(_Probe, "agrees", lambda *arguments: True)
    with pytest.warns(ConvergenceWarning, match="NOT certified"):
        assert not ESTIMATOR[kind]().fit(X, y).certificate_.converged


def nearly_dependent(distance):
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 200))
    return np.c_[a, a + distance * b, c], a + b + c + 0.1 * noise, np.c_[a, b, c]


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["DUAL", "CLARABEL", "OSQP"])
@pytest.mark.parametrize("distance", [1e-6, 1e-9])
@pytest.mark.parametrize("bound", [math.inf, 1e12])
def test_beta_is_optimal_on_nearly_dependent_columns(solver, distance, bound):
    """Coefficients near 1e9 round any prediction, so both sides are in a well-conditioned basis."""
    X, y, _ = nearly_dependent(distance)
    model = DWR(lambda1=bound, solver=solver).fit(X, y)
    root, (first, second, third) = np.sqrt(model.weights_), model.coef_
    basis = np.c_[X[:, 0], (X[:, 1] - X[:, 0]) / distance, X[:, 2], np.ones(200)]
    least = np.linalg.lstsq(basis * root[:, None], y * root)[1][0]
    errors = y - basis @ [first + second, second * distance, third, model.intercept_]
    assert model.certificate_.converged
    assert model.weights_ @ errors**2 == pytest.approx(least, rel=1e-8)
    assert model.objective_ == pytest.approx(least, rel=1e-5)


@pytest.mark.parametrize("bound", ["lambda1", "lambda3", "own"])
def test_beta_is_optimal_on_them_where_a_bound_binds(bound):
    """The oracle works in the basis a, b, c, in which the problem is well conditioned."""
    X, y, basis = nearly_dependent(1e-7)
    gamma, b = cp.Variable(3), cp.Variable()
    small = cp.hstack([1e-7 * gamma[0] - gamma[1], gamma[1], 1e-7 * gamma[2]])  # 1e-7 beta
    eta = basis @ gamma + b
    if bound == "lambda3":
        model = CRLR(lambda3=1e14).fit(X, y > 0)
        losses, held = cp.logistic(cp.multiply(1 - 2 * (y > 0), eta)), cp.norm(small) <= 1
    elif bound == "lambda1":
        model = DWR(lambda1=1e7).fit(X, y)
        losses, held = cp.square(y - eta), cp.norm1(small) <= 1
    else:
        model = DWR(constraints=lambda W, beta: [beta[1] <= 5e6]).fit(X, y)
        losses, held = cp.square(y - eta), small[1] <= 0.5
    least = cp.Problem(cp.Minimize(model.weights_ @ losses), [held]).solve("CLARABEL")
    assert model.certificate_.converged and held.dual_value > 1e-3
    assert model.objective_ == pytest.approx(least, rel=1e-6)


@both
@pytest.mark.parametrize("standardize", [False, True])
def test_a_column_that_is_constant_up_to_rounding_is_constant(kind, standardize):
    X, y = uncentred(kind)
    wobbly = np.where(X[:, 0] > 0, 0.1 + 0.2, 0.3)
    model = ESTIMATOR[kind](standardize=standardize).fit(np.c_[X, wobbly], y)
    without = ESTIMATOR[kind](standardize=standardize).fit(X, y)
    assert model.certificate_.converged and np.ptp(wobbly) > 0
    assert model.coef_.ravel() == pytest.approx([*without.coef_.ravel(), 0], abs=1e-4)


@both
def test_exactly_dependent_columns_are_named(kind):
    X, y = uncentred(kind)
    frame = pd.DataFrame(np.c_[X, X[:, 0] - 2 * X[:, 2]], columns=["a", "b", "c", "both"])
    with pytest.warns(WeightWarning, match="columns a, c, both are exactly dependent"):
        assert "exactly dependent" in str(ESTIMATOR[kind]().fit(frame, y).summary())
    assert "dependent" not in str(DWR().fit(*nearly_dependent(1e-9)[:2]).warnings_)


@both
@pytest.mark.parametrize("standardize", [False, True])
def test_a_declared_category_is_not_called_dependent(kind, standardize):
    X, y = uncentred(kind)
    towns = pd.get_dummies(np.arange(len(y)) % 3, prefix="town", dtype=float)
    frame = pd.DataFrame(X, columns=["a", "b", "c"]).join(towns)

    def said(data, mask):
        model = ESTIMATOR[kind](standardize=standardize, balance_mask=mask).fit(data, y)
        return str(model.warnings_)

    assert "town_0, town_1, town_2 are exactly dependent" in said(frame, None)
    assert "dependent" not in said(frame, one_hot_mask(frame))
    frame["twice"] = 2 * frame.b
    assert "columns b, twice are exactly dependent" in said(frame, one_hot_mask(frame))


@both
@pytest.mark.parametrize("solver", ["auto", "CLARABEL"])
@pytest.mark.parametrize("mean", [1e5, 1.7e9])
def test_large_means_change_nothing(kind, solver, mean):
    X, y = uncentred(kind, 200, 4)
    near = ESTIMATOR[kind]().fit(X + 50, y)  # CRLR splits both at the median
    far = ESTIMATOR[kind](solver=solver).fit(X + mean, y)
    assert far.certificate_.converged
    assert far.bounds_ == pytest.approx(near.bounds_, rel=1e-4)
    assert far.coef_ == pytest.approx(near.coef_, abs=1e-3)


@pytest.mark.parametrize("seed", range(6))
def test_the_bounds_of_a_fit_can_be_fitted(seed):
    data = make_binary_selection_bias(1000, 10, random_state=seed)
    first = CRLR().fit(data.X, data.y)
    again = CRLR(**first.bounds_).fit(data.X, data.y)
    assert again.objective_ == pytest.approx(first.objective_, rel=1e-6)


@pytest.mark.parametrize("solver", ["auto", "CLARABEL", "ECOS"])
def test_dollars_beside_flags_are_not_called_infeasible(solver):
    needs("DUAL" if solver == "auto" else solver)
    rng = np.random.default_rng(0)
    treated = np.arange(900) < 60
    income = rng.gamma(2, np.where(treated, 2e3, 1e4), (2, 900)).T
    flags = rng.random((2, 900)).T < np.where(treated, 0.8, 0.25)[:, None]
    X = np.c_[treated, income, flags]
    model = ConfounderBalancer(0, estimand="overlap", solver=solver).fit(X)
    means = [np.average(X[g, 1:], 0, model.weights_[g]) for g in (treated, ~treated)]
    assert model.certificate_.converged
    assert means[0] == pytest.approx(means[1], rel=1e-6)


@pytest.mark.parametrize("solver", ["DUAL", "CLARABEL"])
@pytest.mark.parametrize("seed", range(4))
def test_a_rare_flag_in_one_group_only_is_certified(solver, seed):
    rng = np.random.default_rng(seed)
    Z = rng.normal(size=(300, 3))
    treated = rng.random(300) < 1 / (1 + np.exp(-Z[:, 0]))
    others = np.c_[Z, (rng.random(300) < 0.03) & (treated == seed % 2)]
    W, share = cp.Variable(300, nonneg=True), treated.mean()
    gap = others.T @ cp.multiply(W, treated / share - ~treated / (1 - share))
    constraints = [cp.sum(W) == 300, treated @ W == 300 * share, gap == 0]
    cp.Problem(cp.Minimize(cp.sum_squares(W)), constraints).solve(
        "CLARABEL", tol_gap_abs=1e-13, tol_gap_rel=1e-13, tol_feas=1e-13
    )
    model = ConfounderBalancer(0, estimand="overlap", solver=solver).fit(np.c_[treated, others])
    assert model.certificate_.converged
    assert np.sum((300 * model.weights_) ** 2) == pytest.approx(W.value @ W.value, rel=1e-7)
    assert np.sqrt(np.mean((300 * model.weights_ - W.value) ** 2)) < 3 * model.tol


def test_automatic_bounds_keep_a_rare_class_and_given_ones_warn():
    rng = np.random.default_rng(0)
    z = rng.normal(size=300)
    X, y = z[:, None] + 0.1 * rng.normal(size=(300, 3)), z + 0.3 * rng.normal(size=300) > 1.5
    model = CRLR().fit(X, y)
    assert 0.25 <= model.weights_ @ y / y.mean() <= 0.3
    labels = np.where(y, "rare", "usual")
    with pytest.warns(WeightWarning, match="class 'rare' is gone"):
        given = CRLR(lambda1=0.05 * model.uniform_imbalance_).fit(X, labels)
    assert given.certificate_["lambda1"].value == pytest.approx(0.05 * model.uniform_imbalance_)


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("name", "score"),
    [
        *[("iris", 0.92), ("wine", 0.97), ("breast_cancer", 0.94), ("diabetes", 0.45)],
        pytest.param("digits", 0.89, marks=pytest.mark.slow),
    ],
)
def test_defaults_on_scikit_learns_small_sets(name, score, standardize):
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    y = y % 2 if name == "digits" else y
    model = (DWR if name == "diabetes" else CRLR)(standardize=standardize).fit(X, y)
    assert all(certificate.converged for certificate in np.atleast_1d(model.certificate_))
    assert model.score(X, y) >= score
    for W in np.atleast_2d(model.weights_) if name != "diabetes" else []:
        assert min(W[y == label].mean() for label in np.unique(y)) >= 0.25 * W.mean()


@both
@pytest.mark.parametrize("steps", [0, 1, 3, 9])
def test_a_failed_step_returns_a_feasible_point(kind, steps, monkeypatch):
    X, y = uncentred(kind, 200)
    left, solve = iter(range(steps)), DualSolver.weights

    def failing(self, step, precision):
        if next(left, None) is None:
            raise SolverFailure("DUAL", "weight step", "broken")
        return solve(self, step, precision)

    monkeypatch.setattr(DualSolver, "weights", failing)
    with pytest.warns(ConvergenceWarning, match="DUAL failed on the weight step: broken"):
        model = ESTIMATOR[kind](tol=1e-9).fit(X, y)
    terms = terms_of(model, X, y)
    assert not model.certificate_.converged
    assert all(terms[name] <= bound * (1 + 1e-6) + 1e-14 for name, bound in model.bounds_.items())


def test_dropping_the_outcomes_tails_is_said():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3)) + rng.normal(size=(500, 1))
    y = np.round(5.5 + 0.3 * X[:, 0] + 0.7 * rng.normal(size=500)).clip(3, 8)
    with pytest.warns(WeightWarning, match="spread of y.* against 3 to 7"):
        model = DWR().fit(X, y)
    assert f"Rows with no weight: {np.sum(model.weights_ == 0)}." in str(model.summary())
    data = make_selection_bias(random_state=0)
    assert DWR().fit(data.X, data.y).warnings_ == []


FOR_EVER = """
import signal, sys
from stablecvx import DWR, datasets
signal.signal(signal.SIGINT, signal.default_int_handler)
data = datasets.make_selection_bias(1000, 8, random_state=0)
for _ in range(5):
    try:
        print("fitting", file=sys.stderr, flush=True)
        while True:
            DWR(solver=sys.argv[1]).fit(data.X, data.y)
    except KeyboardInterrupt:
        pass
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="sends a POSIX signal")
@pytest.mark.parametrize("solver", ["OSQP", "SCS", "ECOS", "CLARABEL", "DUAL"])
def test_ctrl_c_stops_a_fit(solver):
    """The child ends only if it hears each of five interruptions."""
    needs(solver)
    command = [sys.executable, "-W", "ignore", "-c", FOR_EVER, solver]
    pipes = {"stderr": subprocess.PIPE, "stdout": subprocess.DEVNULL, "text": True}
    with subprocess.Popen(command, **pipes) as child:
        watchdog = threading.Timer(120, child.kill)
        watchdog.start()
        for line in child.stderr:
            if line == "fitting\n":
                time.sleep(0.5)
                child.send_signal(signal.SIGINT)
        watchdog.cancel()
    assert child.returncode == 0
