import numpy as np
import pytest
from oracles import crlr_terms, uncentred
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import clone
from sklearn.preprocessing import scale

from stablecvx import datasets
from stablecvx.baselines import (
    DLR,
    AuthorsCRLR,
    AuthorsDGBR,
    AuthorsDWR,
    AuthorsGBR,
    AuthorsLogistic,
    TwoStep,
    _authors_crlr,
    _authors_dgbr,
)
from stablecvx.studies import CorrelatedLassoCV, baseline

BITS = datasets.make_logistic_selection_bias(300, 10, random_state=0)


def differences(function, at, step=1e-6):
    moves = step * np.eye(len(at))
    return np.array([function(at + move) - function(at - move) for move in moves]) / (2 * step)


def test_the_authors_dwr_is_rmsprop_on_their_objective():
    X, y = uncentred("dwr", 20)
    n, p = X.shape

    def objective(G):
        W, norms = G**2, 0.0
        for j in range(p):
            x, rest = X[:, j], np.delete(X, j, axis=1)
            norms += np.linalg.norm((x * W) @ rest / n - (x @ W / W.sum()) * (W @ rest / n))
        return 2000 / p * norms + 5e-4 * (W.sum() - n) ** 2 + 5e-5 * W @ W

    G, mean_square = np.ones(n), np.ones(n)
    for _ in range(15):
        gradient = differences(objective, G)
        mean_square = 0.9 * mean_square + 0.1 * gradient**2
        G = G - 0.005 * gradient / np.sqrt(mean_square)
    model = AuthorsDWR(steps=15).fit(X, y)
    assert model.weights_ == pytest.approx(G**2, rel=1e-6)
    expected = np.linalg.lstsq(np.c_[X, np.ones(n)] * G[:, None], y * G)[0]
    assert [*model.coef_, model.intercept_] == pytest.approx(expected, rel=1e-5)


def test_the_authors_crlr_descends_their_objective():
    X, y, mu = 2 * BITS.X[:30, :4] - 1, BITS.y[:30], np.array([0.1, 1.0, 0.2, 0.0, 1.0])
    names = [f"lambda{k}" for k in range(1, 6)]

    def whole(omega, beta):
        terms = crlr_terms(X, y, omega**2, beta, 0.0, thresholds=np.zeros(4))
        return terms["objective"] + mu @ [terms[name] for name in names]

    objective, random = _authors_crlr.Objective(X, 1 - 2 * y, mu), np.random.RandomState(0)
    omega, beta = random.rand(30), np.full(4, 0.5)
    in_omega, in_beta = objective.in_omega(beta, omega)[1], objective.in_beta(omega**2, beta)[1]
    assert in_omega == pytest.approx(differences(lambda w: whole(w, beta), omega), rel=1e-5)
    assert in_beta == pytest.approx(differences(lambda b: whole(omega, b), beta), rel=1e-5)
    model = AuthorsCRLR(tuple(mu), random_state=0).fit(X, y)
    assert whole(np.sqrt(model.weights_), model.beta_) < whole(np.full(30, 30**-0.5), beta)


def test_the_gradient_of_the_authors_balancing_stage():
    random = np.random.default_rng(0)
    codes, X, W = random.random((3, 2, 12)), 1.0 * (random.random((12, 3)) < 0.5), random.random(12)
    W[X[:, 0] == 1] *= 0.01  # so that a group's total is floored

    def objective(W):
        total = 0.0011 * (W.sum() - 12) ** 2
        for phi, x in zip(codes, X.T):
            means = [phi @ (W * group) / max(W @ group, 0.1) for group in (x, 1 - x)]
            total += np.linalg.norm(means[0] - means[1])
        return total

    found = _authors_dgbr.weight_gradient(codes, np.array([X.T, 1 - X.T]), W)
    assert found == pytest.approx(differences(objective, W), rel=1e-5)


@pytest.mark.slow
def test_the_authors_weights_steady_their_network():
    pytest.importorskip("jax")
    train = datasets.make_logistic_selection_bias(1000, 20, random_state=0)
    test = datasets.make_logistic_selection_bias(2000, 20, 0.1, random_state=1)
    models = [kind(random_state=0).fit(train.X, train.y) for kind in (DLR, AuthorsDGBR)]
    plain, balanced = (np.mean((m.predict_proba(test.X)[:, 1] - test.y) ** 2) for m in models)
    assert models[0].score(train.X, train.y) > 0.9 and balanced < 0.8 * plain
    assert [A.shape for A, _ in models[1].network_.encoder] == [(20, 10), (10, 10)]


def test_the_authors_logistic_model_meets_its_optimality_conditions():
    model = AuthorsLogistic().fit(BITS.X, BITS.y)
    residuals, beta = expit(model.decision_function(BITS.X)) - BITS.y, model.coef_[0]
    slopes = residuals @ BITS.X / len(residuals)
    assert slopes[beta != 0] == pytest.approx(-0.01 * np.sign(beta[beta != 0]), abs=1e-4)
    assert np.abs(slopes).max() < 0.0101 and abs(residuals.mean()) < 2e-4


def test_two_step_keeps_the_causes_and_uses_nothing_else():
    data = datasets.make_logistic_selection_bias(2000, 10, 0.7, random_state=0)
    model = TwoStep(0.2).fit(data.X, data.y)
    assert model.selected_.tolist() == np.flatnonzero(model.coef_[0]).tolist() == [1, 2]


@pytest.mark.parametrize("name", ["SVM", "Perceptron", "Two-Step", "Logistic, authors"])
def test_named_classifiers_learn_text_labels(name):
    labels = np.array(["no", "yes"])[BITS.y]
    model = clone(baseline(name))
    model.set_params(**{"random_state": 0} if name == "Perceptron" else {}).fit(BITS.X, labels)
    assert np.mean((model.predict_proba(BITS.X)[:, 1] > 0.5) == BITS.y) > 0.8
    assert np.mean(model.predict(BITS.X) == labels) > 0.8


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (AuthorsDWR(steps=0), "steps"),
        (AuthorsCRLR((1, 1)), "five numbers"),
        (AuthorsDGBR(), "0s and 1s"),
        (AuthorsLogistic(0), "penalty"),
        (TwoStep(0), "fraction"),
    ],
)
def test_bad_input(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(BITS.X + 0.5, BITS.y)


@pytest.mark.parametrize("kind", ["iilasso", "ulasso"])
def test_correlated_lassos_minimise_their_objective(kind):
    X, y = uncentred("dwr", 200)
    X, y = scale(X), y - y.mean()
    r = np.abs(np.corrcoef(X.T) - np.eye(3))

    def objective(b):
        extra = (
            np.abs(b) @ (r / (1 - r)) @ np.abs(b)
            if kind == "iilasso"
            else b @ (r**2 + np.eye(3)) @ b
        )
        return np.mean((y - X @ b) ** 2) / 2 + 0.1 * (np.abs(b).sum() + extra)

    beta = CorrelatedLassoCV(kind, lambdas=[0.1], alphas=[2.0]).fit(X, y).coef_
    assert (
        objective(beta)
        <= minimize(objective, np.ones(3), method="Nelder-Mead", tol=1e-12).fun + 1e-10
    )


def test_the_l1_logistic_baseline_is_sparse():
    X, y = uncentred("crlr", 100)
    model = baseline("Logistic L1").estimator
    model.set_params(**{"alpha": 1 / 0.08} if hasattr(model, "alpha") else {"C": 0.08}).fit(X, y)
    assert 0 < np.count_nonzero(model.coef_) < 3


def test_the_authors_gbr_is_rmsprop_on_their_objective():
    X, y = np.c_[BITS.X[:30, :4], np.ones(30)], BITS.y[:30]
    n, p = X.shape

    def objective(point):
        W, beta, norms = point[:n] ** 2, point[n:-1], 0.0
        for j in range(p - 1):  # the constant column has no control group
            x, rest = X[:, j], np.delete(X, j, axis=1)
            gap = (W * x) @ rest / (W @ x) - (W * (1 - x)) @ rest / (W @ (1 - x))
            norms += np.linalg.norm(gap)
        loss = W @ np.log1p(np.exp((1 - 2 * y) * (X @ beta + point[-1]))) / W.sum()
        return loss + 1e4 / p * norms + 0.001 / n * (W.sum() - n) ** 2 + 0.01 * np.abs(beta).sum()

    point, mean_square = np.r_[np.ones(n), np.random.RandomState(0).normal(size=p + 1)], 1.0
    for _ in range(15):
        gradient = differences(objective, point)
        mean_square = 0.9 * mean_square + 0.1 * gradient**2
        point = point - 0.001 * gradient / np.sqrt(mean_square)
    model = AuthorsGBR(steps=15, random_state=0).fit(X, y)
    assert model.weights_ == pytest.approx(point[:n] ** 2, rel=1e-6)
    assert [*model.coef_[0], *model.intercept_] == pytest.approx(point[n:], abs=1e-7)
    with pytest.raises(ValueError, match="0s and 1s"):
        AuthorsGBR().fit(2 * X, y)
