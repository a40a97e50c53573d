import math
import pickle

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.base import clone

import stablecvx
from stablecvx import DGBR, InfeasibleBoundsError
from stablecvx.datasets import make_logistic_selection_bias

pytest.importorskip("jax")

DATA = make_logistic_selection_bias(200, 10, random_state=0)
X, Y = DATA.X, DATA.y


def small(**options):
    defaults = {"hidden_layer_sizes": (4, 3), "imbalance_fraction": 0.1, "random_state": 0}
    return DGBR(**defaults | options)


def through(layers, rows):
    for A, b in layers:
        rows = expit(rows @ A + b)
    return rows


def printed(model, W=None, beta=None):
    """The paper's objective and its seven terms, written out with loops."""
    W, beta = model.weights_ if W is None else W, model.beta_ if beta is None else beta
    encoder, decoder = model.network_
    codes, balance = through(encoder, X), 0.0
    for j, x in enumerate(X.T):
        others = through(encoder, X * (np.arange(X.shape[1]) != j))
        gap = others.T @ (W * x) / (W @ x) - others.T @ (W * (1 - x)) / (W @ (1 - x))
        balance += gap @ gap
    return {
        "objective": W @ np.log1p(np.exp((1 - 2 * Y) * (codes @ beta + model.intercept_))),
        "lambda1": balance,
        "lambda2": np.sum((W[:, None] * (X - through(decoder, codes))) ** 2),
        "lambda3": W @ W,
        "lambda4": beta @ beta,
        "lambda5": np.abs(beta).sum(),
        "lambda6": (W.sum() - 1) ** 2,
        "lambda7": sum(np.sum(A**2) for A, _ in (*encoder, *decoder)),
    }


def assert_certified(model):
    terms = printed(model)
    assert model.certificate_.converged and model.weights_.min() >= 0
    assert model.objective_ == pytest.approx(terms.pop("objective"))
    for name, value in terms.items():
        assert value <= model.bounds_[name] * (1 + 1e-6) + 1e-12, name
        if model.bounds_[name] < math.inf:
            to_rounding = pytest.approx(value, rel=1e-14, abs=1e-12)
            assert model.certificate_[name].value == to_rounding, name


@pytest.fixture(scope="module")
def fitted():
    return small(network_steps=2).fit(X, Y)


def test_automatic_bounds_hold_as_printed(fitted):
    assert_certified(fitted)
    assert "network is not certified" in str(fitted.certificate_)
    assert 0 <= fitted.certificate_.network_residual <= 1


def test_the_networks_steps_lower_the_objective_within_the_bounds(fitted):
    history = fitted.history_
    assert len(history) > 1 and (np.diff(history["objective"]) < 0).all()
    for name in ("lambda1", "lambda3", "lambda4", "lambda7"):
        assert (history[name] <= fitted.bounds_[name] * (1 + 1e-6)).all()


def test_a_general_method_finds_no_better_beta(fitted):
    within = {"type": "ineq", "fun": lambda b: 1 - b @ b / fitted.bounds_["lambda4"]}
    found = minimize(
        lambda b: printed(fitted, beta=b)["objective"], fitted.beta_ / 2, constraints=within
    )
    assert found.success and fitted.objective_ <= found.fun * (1 + 1e-5)


def test_the_duals_make_the_weights_stationary(fitted):
    def lagrangian(W):
        terms = printed(fitted, W)
        return terms["objective"] + sum(
            fitted.duals_[f"lambda{k}"] * terms[f"lambda{k}"] for k in (1, 2, 3)
        )

    W = fitted.weights_
    steps = 1e-7 * np.eye(len(W))[W > 1e-4][:40]
    slopes = [(lagrangian(W + step) - lagrangian(W - step)) / 2e-7 for step in steps]
    assert np.ptp(slopes) < 1e-3 * np.abs(slopes).mean()  # what is left is the multiplier of ΣW


@pytest.mark.parametrize(
    ("name", "factor"), [("lambda2", 0.75), ("lambda4", 0.3), ("lambda7", 0.5), (None, 1)]
)
def test_given_bounds_are_kept(fitted, name, factor):
    bounds = {name: factor * fitted.bounds_[name]} if name else fitted.bounds_
    model = small(**bounds).fit(X, Y)
    assert bounds.items() <= model.bounds_.items()
    assert_certified(model)


def test_an_l1_bound_and_a_loose_total():
    model = small(lambda5=5.0, lambda6=0.01).fit(X, Y)
    assert_certified(model)
    assert (np.abs(model.beta_).sum(), model.weights_.sum()) == pytest.approx((5, 0.9))


@pytest.mark.slow
def test_a_bound_that_is_not_met_is_named_and_the_suggestion_fits():
    with pytest.raises(InfeasibleBoundsError, match="lambda2") as caught:
        small(lambda2=1e-3, lambda7=1.0).fit(X, Y)
    assert_certified(small(**caught.value.suggested_bounds).fit(X, Y))


def test_predictions_labels_and_seeds(fitted):
    expected = expit(through(fitted.network_.encoder, X) @ fitted.beta_ + fitted.intercept_)
    assert fitted.predict_proba(X)[:, 1] == pytest.approx(expected)
    again = clone(fitted).set_params(binarize="auto").fit(3 * X - 1, np.array(["no", "yes"])[Y])
    assert again.predict_proba(3 * X - 1)[:, 1] == pytest.approx(expected)
    assert (again.predict(3 * X - 1) == "yes").tolist() == (expected > 0.5).tolist()


def test_saving_and_pickling(fitted, tmp_path):
    stablecvx.save(fitted, tmp_path / "model.json")
    for copy in stablecvx.load(tmp_path / "model.json"), pickle.loads(pickle.dumps(fitted)):
        assert np.array_equal(copy.predict_proba(X), fitted.predict_proba(X))
        assert (copy.certificate_, copy.bounds_) == (fitted.certificate_, fitted.bounds_)
        assert_certified(copy)


@pytest.mark.parametrize(
    ("options", "rows", "labels", "message"),
    [
        ({}, 2 * X, Y, "binarize"),
        ({}, X, np.arange(200) % 3, "3 classes"),
        ({"lambda7": 0}, X, Y, "above 0"),
        ({"lambda5": "auto"}, X, Y, "lambda5"),
        ({"lambda1": -1}, X, Y, "lambda1"),
        ({"hidden_layer_sizes": ()}, X, Y, "at least one width"),
        ({"network_steps": -1}, X, Y, "network_steps"),
    ],
)
def test_bad_input(options, rows, labels, message):
    with pytest.raises(ValueError, match=message):
        small(**options).fit(rows, labels)
