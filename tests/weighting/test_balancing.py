import itertools

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from oracles import crlr_terms, uncentred

from stablecvx import DWR, ConfounderBalancer, Decorrelator, GlobalBalancer, InfeasibleBoundsError
from stablecvx.datasets import make_collinear_toy
from stablecvx.diagnostics import collinearity, worst_pairs
from stablecvx.weighting import causal_contributions, pattern_weights


def coins(n=600):
    rng = np.random.default_rng(0)
    return (rng.normal(size=(n, 3)) + 0.8 * rng.normal(size=(n, 1)) > 0.2).astype(float)


def imbalance(X, W):
    return crlr_terms(X, np.zeros(len(X)), W, np.zeros(X.shape[1]), 0)["lambda1"]


def test_proposition_3_3():
    X = coins()
    W = pattern_weights(X)
    assert imbalance(X, np.ones(len(X))) > 0.1
    assert imbalance(X, W) == pytest.approx(0, abs=1e-25)
    P = W / W.sum()
    for pattern in itertools.product((0, 1), repeat=3):
        marginals = [P[X[:, j] == bit].sum() for j, bit in enumerate(pattern)]
        assert P[(X == pattern).all(axis=1)].sum() == pytest.approx(np.prod(marginals))


def test_pattern_weights_name_what_is_wrong():
    X = coins()
    with pytest.raises(ValueError, match=r"\(0, 1, 1\) is missing"):
        pattern_weights(X[~(X == (0, 1, 1)).all(axis=1)])
    with pytest.raises(ValueError, match="column 3 is not"):
        pattern_weights(np.c_[X, np.arange(len(X))])


@pytest.mark.parametrize("solver", ["DUAL", "CLARABEL"])
def test_exact_global_balance_is_less_dispersed_than_the_closed_form(solver):
    X = coins()
    W, closed = GlobalBalancer(lambda1=0.0, solver=solver).fit(X).weights_, pattern_weights(X)
    assert imbalance(X, W) < 1e-16
    assert W.sum() == pytest.approx(1)
    assert W @ W < np.sum((closed / closed.sum()) ** 2)


def test_decorrelator_is_the_first_stage_of_dwr():
    X, y = uncentred("dwr", 200)
    weighter = Decorrelator(solver="DUAL").fit(X)
    assert weighter.weights_ == pytest.approx(DWR(scheme="two_stage").fit(X, y).weights_, abs=1e-3)
    bound = weighter.bounds_["lambda2"]
    low, high = (np.mean(Decorrelator(bound * f).fit(X).weights_ ** 2) for f in (0.99, 1.01))
    assert weighter.duals_["lambda2"] == pytest.approx((low - high) / (0.02 * bound), rel=0.02)
    with pytest.raises(InfeasibleBoundsError) as caught:
        Decorrelator(0.0, 1.01).fit(X)
    assert Decorrelator(**caught.value.suggested_bounds).fit(X).certificate_.converged


@pytest.mark.parametrize("counts", [None, np.arange(200) % 3])
def test_a_weighters_dual_is_the_fall_in_its_dispersion(counts):
    tighter, model, looser = (
        GlobalBalancer(0.05 * factor).fit(coins(200), None, counts) for factor in (0.99, 1, 1.01)
    )
    fall = tighter.certificate_["lambda2"].value - looser.certificate_["lambda2"].value
    assert model.duals_["lambda1"] == pytest.approx(fall / 0.001, rel=1e-2)


def test_confounder_balancing_solves_its_convex_program():
    X = pd.DataFrame(coins(200), columns=["a", "T", "c"])
    treated, others = X["T"].to_numpy(), X[["a", "c"]].to_numpy()
    W, share = cp.Variable(200, nonneg=True), treated.mean()
    gap = others.T @ cp.multiply(W, treated / share - (1 - treated) / (1 - share))
    constraints = [cp.sum(W) == 1, treated @ W == share, cp.norm(gap) <= 0.1]
    cp.Problem(cp.Minimize(cp.sum_squares(200 * W)), constraints).solve(solver="CLARABEL")
    model = ConfounderBalancer("T", 0.01, estimand="overlap").fit(X)
    assert model.weights_ == pytest.approx(W.value, abs=1e-6)
    with pytest.raises(ValueError, match="not one of"):
        ConfounderBalancer("t").fit(X)


@pytest.mark.parametrize("weights", ["confounder", "global"])
def test_contributions_recover_the_effects(weights):
    X = coins()
    y = X @ [2.0, 0, -1]
    assert abs(causal_contributions(X, y, np.ones(len(X)))[1]) > 0.1
    assert causal_contributions(X, y, weights).tolist() == pytest.approx([2, 0, -1], abs=1e-6)


def test_collinearity_against_the_closed_form():
    X = make_collinear_toy(20_000, 0.9, random_state=0).X
    W = Decorrelator().fit(X).weights_
    found = collinearity(X, W, delta=0.5)
    assert found.gamma2_before == pytest.approx(0.1, rel=0.05)
    assert found.gamma2_after == pytest.approx(
        np.linalg.eigvalsh(np.cov(X.T, aweights=W, ddof=0))[0]
    )
    assert found.bound_before == pytest.approx(1 / np.sqrt(found.gamma2_before) + 0.5)
    assert worst_pairs(X, W)["before"].tolist() == pytest.approx([np.corrcoef(X.T)[0, 1]])
