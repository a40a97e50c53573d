import math

import numpy as np
import pytest
from oracles import (
    BALANCE,
    DISPERSION,
    ESTIMATOR,
    TERMS,
    all_active,
    assert_solved,
    both,
    needs,
    terms_of,
    uncentred,
)
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LinearRegression, LogisticRegression

import stablecvx
from stablecvx import CRLR, DWR, PenalizedCRLR, PenalizedDWR, datasets

two_solvers = pytest.mark.parametrize("solver", ["DUAL", "CLARABEL"])
PENALIZED = {"dwr": PenalizedDWR, "crlr": PenalizedCRLR}


def slsqp(kind, X, y, model):
    """The objective that SLSQP reaches from the model's point, with beta split by sign."""
    n, p, unit = *X.shape, model.weights_.mean()

    def terms(z):
        values = TERMS[kind](X, y, z[:n] * unit, z[n : n + p] - z[n + p : -1], z[-1])
        return {**values, "lambda1" if kind == "dwr" else "lambda4": z[n:-1].sum()}

    def slack(z):
        values = terms(z)
        return [1 - values[name] / bound for name, bound in model.bounds_.items()]

    beta = model.coef_.ravel()
    start = np.r_[model.weights_ / unit, beta.clip(0), (-beta).clip(0), model.intercept_]
    result = minimize(
        lambda z: terms(z)["objective"] / model.objective_,
        start,
        method="SLSQP",
        bounds=[(0, None)] * (n + 2 * p) + [(None, None)],
        constraints={"type": "ineq", "fun": slack},
        options={"ftol": 1e-12, "maxiter": 60},
    )
    assert min(slack(result.x)) > -1e-6
    return result.fun * model.objective_


@pytest.mark.slow
@both
@pytest.mark.parametrize(
    "solver", ["DUAL", "CLARABEL", "OSQP", "SCS", "PIQP", "ECOS", "HIGHS", "IPOPT"]
)
def test_every_solver_certifies_the_same_solution_with_every_bound_active(kind, solver):
    needs(solver)
    X, y, bounds = all_active(kind)
    model = ESTIMATOR[kind](**bounds, solver=solver).fit(X, y)
    assert_solved(model, X, y)
    terms = terms_of(model, X, y)
    assert {name: terms[name] for name in bounds} == pytest.approx(bounds, rel=1e-6)
    assert all(dual > 0 for dual in model.duals_.values())
    assert np.all(np.diff(model.history_["objective"]) <= 1e-11 * model.objective_)
    reference = ESTIMATOR[kind](**bounds, solver="DUAL").fit(X, y)
    assert model.objective_ == pytest.approx(reference.objective_, rel=1e-7)


@both
@two_solvers
def test_slsqp_finds_nothing_better(kind, solver):
    X, y, bounds = all_active(kind)
    model = ESTIMATOR[kind](**bounds, solver=solver).fit(X, y)
    assert slsqp(kind, X, y, model) >= model.objective_ * (1 - 1e-7)


@pytest.mark.slow
@both
def test_stopping_early_is_feasible_but_not_certified_and_slsqp_can_tell(kind):
    X, y, bounds = all_active(kind)
    with pytest.warns(ConvergenceWarning, match="max_iter"):
        model = ESTIMATOR[kind](**bounds, max_iter=2).fit(X, y)
    assert not model.certificate_.converged
    assert model.n_iter_ == 2
    assert all(terms_of(model, X, y)[name] <= bound * (1 + 1e-6) for name, bound in bounds.items())
    assert slsqp(kind, X, y, model) < model.objective_ * (1 - 1e-5)


@both
@pytest.mark.parametrize("solver", ["DUAL", pytest.param("CLARABEL", marks=pytest.mark.slow)])
def test_duals_match_finite_differences(kind, solver):
    X, y, bounds = all_active(kind)
    model = ESTIMATOR[kind](**bounds, solver=solver).fit(X, y)
    for name, bound in bounds.items():
        low, high = (
            ESTIMATOR[kind](**{**bounds, name: bound * factor}, solver="DUAL").fit(X, y).objective_
            for factor in (0.999, 1.001)
        )
        assert model.duals_[name] == pytest.approx((low - high) / (0.002 * bound), rel=0.02)


@both
@two_solvers
@pytest.mark.parametrize("balance", [0.0, 1e4, math.inf])
def test_zero_slack_and_absent_balance(kind, solver, balance):
    X, y = uncentred(kind, 150)
    model = ESTIMATOR[kind](**{BALANCE[kind]: balance}, solver=solver).fit(X, y)
    assert_solved(model, X, y)
    assert model.duals_[BALANCE[kind]] == (math.inf if balance == 0 else 0)


@two_solvers
@pytest.mark.parametrize("dispersion", [1e3, math.inf])
def test_slack_and_absent_dispersion(solver, dispersion):
    X, y = uncentred("dwr")
    model = DWR(lambda1=0.3, lambda3=dispersion, solver=solver).fit(X, y)
    assert_solved(model, X, y)
    assert model.duals_["lambda3"] == 0


def test_a_zero_bound_on_beta_leaves_the_weighted_mean():
    X, y = uncentred("dwr")
    model = DWR(lambda1=0.0).fit(X, y)
    assert not model.coef_.any()
    assert model.intercept_ == pytest.approx(np.average(y, weights=model.weights_))
    assert model.duals_["lambda1"] == math.inf


def test_uniform_weights_give_the_textbook_fits():
    X, y = uncentred("dwr")
    assert DWR(lambda3=1.0).fit(X, y).coef_ == pytest.approx(LinearRegression().fit(X, y).coef_)
    X, y = uncentred("crlr")
    model = CRLR(lambda1=math.inf, scheme="two_stage").fit(X, y)
    assert model.coef_ == pytest.approx(LogisticRegression(tol=1e-10).fit(X, y).coef_, rel=1e-4)


@both
def test_automatic_bounds_follow_their_rule_and_pose_the_same_program(kind):
    X, y = uncentred(kind, 300)
    model = ESTIMATOR[kind](solver="DUAL").fit(X, y)
    share, room = (0.2, 1.25) if kind == "dwr" else (0.05, 1.0001)
    start = TERMS[kind](X, y, np.ones(len(X)), np.zeros(3), 0)[BALANCE[kind]]
    assert model.bounds_[BALANCE[kind]] == pytest.approx(share * start)
    first = ESTIMATOR[kind](scheme="two_stage", solver="DUAL").fit(X, y)
    least = terms_of(first, X, y)[DISPERSION[kind]]
    assert model.bounds_[DISPERSION[kind]] == pytest.approx(room * least, rel=1e-5)
    again = ESTIMATOR[kind](**model.bounds_, solver="DUAL").fit(X, y)
    assert again.coef_ == pytest.approx(model.coef_, rel=1e-3)
    other = ESTIMATOR[kind](scheme="two_stage", solver="DUAL").fit(X, y[::-1])
    assert other.weights_ == pytest.approx(first.weights_)


def test_automatic_balance_is_loosened_to_keep_a_quarter_of_the_rows():
    X, y = uncentred("dwr", 80, 25)
    X[:, 1:] = X[:, 1:] - X[:, 1:].mean(axis=1, keepdims=True)
    model = DWR(solver="DUAL").fit(X, y)
    assert_solved(model, X, y)
    assert model.bounds_["lambda2"] > 0.21 * model.uniform_imbalance_
    assert model.weights_.sum() ** 2 / np.sum(model.weights_**2) >= len(X) / 4


@both
def test_penalised_fit_stays_at_a_constrained_solution(kind):
    X, y, bounds = all_active(kind)
    model = ESTIMATOR[kind](**bounds, solver="DUAL", tol=1e-7).fit(X, y)
    penalized = PENALIZED[kind].from_constrained(model).set_params(tol=1e-5).fit(X, y)
    assert penalized.weights_ == pytest.approx(model.weights_, abs=1e-5 * model.weights_.max())
    assert penalized.coef_ == pytest.approx(model.coef_, abs=1e-4)
    price = sum(model.duals_[name] * bound for name, bound in bounds.items())
    assert penalized.objective_ == pytest.approx(model.objective_ + price, rel=1e-6)
    back = penalized.to_constrained().fit(X, y)
    assert back.bounds_ == pytest.approx(bounds, rel=1e-3)
    assert back.objective_ == pytest.approx(model.objective_, rel=1e-4)


@both
@pytest.mark.parametrize("solver", ["CLARABEL", "OSQP", "GRADIENT", "IPOPT"])
def test_penalised_solvers_agree_from_a_cold_start(kind, solver):
    needs(solver if solver != "GRADIENT" else "DUAL")
    X, y = uncentred(kind)
    mu = {"dwr": (3.0, 20.0, 200.0, 5000.0), "crlr": (0.1, 80.0, 0.01, 0.01, math.inf)}[kind]
    model = PENALIZED[kind](*mu, solver=solver).fit(X, y)
    terms = terms_of(model, X, y)
    expected = terms["objective"] + sum(
        m * terms[f"lambda{k}"] for k, m in enumerate(mu, 1) if m < math.inf
    )
    assert model.objective_ == pytest.approx(expected)
    assert model.objective_ == pytest.approx(
        PENALIZED[kind](*mu, solver="DUAL").fit(X, y).objective_, rel=1e-7
    )


def test_restarts_are_seeded_and_keep_the_best():
    X, y = uncentred("dwr", 40, 4)
    first, second = (
        DWR(lambda3=4.0, n_restarts=6, random_state=0, solver="DUAL").fit(X, y) for _ in "ab"
    )
    assert_solved(first, X, y)
    assert first.restarts_.equals(second.restarts_)
    assert len(first.restarts_) == 7
    assert first.objective_ == first.restarts_["objective"].min()
    assert first.restarts_["gap"].max() > 0.01


@pytest.mark.filterwarnings("ignore")
def test_restarts_return_the_lowest_point_even_if_it_is_not_certified():
    data = stablecvx.datasets.make_selection_bias(300, 6, random_state=7)
    X = data.X * [1, 10, 100, 1, 1, 1] + 5
    options = {"lambda2": 0.1, "lambda3": 4.0, "max_iter": 20, "standardize": True}
    model = DWR(**options, n_restarts=10, random_state=0).fit(X, data.y)
    table = model.restarts_
    best = table.loc[table["objective"].idxmin()]
    assert (table["kkt_residual"] <= 1e-5).any() and not model.certificate_.converged
    assert model.objective_ == best["objective"]
    assert best["coef"] == pytest.approx(model.coef_)
    assert best["intercept"] == pytest.approx(model.intercept_)


def test_the_start_of_a_thin_feasible_set_is_not_mistaken_for_its_solution():
    X, y = uncentred("crlr", 300)
    rough, fine = (CRLR(tol=tol, solver="DUAL").fit(X, y) for tol in (1e-4, 1e-6))
    assert rough.history_["kkt_residual"].iloc[0] > 1e-3
    assert rough.duals_ == pytest.approx(fine.duals_, rel=0.02)


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["ECOS", "PIQP"])
def test_interior_points_certify_weights_that_sum_to_one(solver):
    needs(solver)
    data = datasets.make_binary_selection_bias(500, 10, random_state=0)
    model = CRLR(solver=solver).fit(data.X, data.y)
    assert_solved(model, data.X, data.y)
    assert model.objective_ == pytest.approx(CRLR().fit(data.X, data.y).objective_, rel=1e-5)


def test_wide_data_need_no_matrix_of_pairs_by_pairs():
    X = np.random.default_rng(0).standard_normal((40, 600))
    model = DWR(lambda1=1.0).fit(X, X[:, 0] + X[:, 1] ** 2)
    assert model.certificate_.converged
