import math
import pickle
import warnings

import numpy as np
import pytest
from oracles import BALANCE, DISPERSION, ESTIMATOR, assert_solved, both, uncentred
from sklearn.exceptions import ConvergenceWarning

from stablecvx import CRLR, DWR, InfeasibleBoundsError, PenalizedDWR, WeightWarning
from stablecvx.datasets import make_binary_selection_bias


@both
@pytest.mark.parametrize("solver", ["DUAL", "CLARABEL"])
@pytest.mark.parametrize("balance", [0.0, 1e-3])
def test_conflicting_bounds_suggest_ones_that_fit(kind, solver, balance):
    X, y = uncentred(kind, 100)
    bounds = {BALANCE[kind]: balance, DISPERSION[kind]: 1.02 if kind == "dwr" else 0.0102}
    with pytest.raises(
        InfeasibleBoundsError, match=f"{BALANCE[kind]}.*{DISPERSION[kind]}.*found"
    ) as caught:
        ESTIMATOR[kind](**bounds, solver=solver).fit(X, y)
    suggested = pickle.loads(pickle.dumps(caught.value)).suggested_bounds
    assert_solved(ESTIMATOR[kind](**suggested, solver=solver).fit(X, y), X, y)


def test_balance_that_no_weights_reach():
    X, y = uncentred("crlr")
    X[:, 0] = X[:, 1] = X[:, 0] > 0
    with pytest.raises(InfeasibleBoundsError, match="whatever lambda2") as caught:
        CRLR(lambda1=0.5).fit(X, y)
    assert_solved(CRLR(**caught.value.suggested_bounds).fit(X, y), X, y)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (DWR(lambda1=-1), r"lambda1 must be .*\[0, inf\]"),
        (DWR(lambda2=math.nan), "lambda2 must be .* or 'auto'"),
        (DWR(lambda1="auto"), "lambda1 must be"),
        (DWR(lambda3=0.9), r"valid range is \[1, inf\]"),
        (CRLR(lambda2=0.001), r"valid range is \[0.0166"),
        (DWR(lambda4=math.inf), r"valid range is \[0, 1\)"),
        (DWR(scheme="both"), "scheme must be"),
        (DWR(tol=0), "tol must be"),
        (DWR(max_iter=0), "max_iter must be"),
        (DWR(standardize="yes"), "standardize must be"),
        (DWR(balance_mask=np.eye(2)), r"shape \(3, 3\)"),
        (DWR(scheme="two_stage", n_restarts=2), "joint"),
        (CRLR(binarize="median"), "binarize must be"),
        (PenalizedDWR(mu2=-1), "mu2 must be"),
        (PenalizedDWR(mu4=0), "every weight be 0"),
    ],
    ids=repr,
)
def test_bad_settings(model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(*uncentred("crlr"))


@both
def test_bad_data(kind):
    X, y = uncentred(kind)
    for value, message in (np.nan, "NaN"), (np.inf, "infinity"):
        with pytest.raises(ValueError, match=message):
            ESTIMATOR[kind]().fit(np.where(X > 2, value, X), y)
    with pytest.raises(ValueError, match="inconsistent numbers of samples"):
        ESTIMATOR[kind]().fit(X, y[1:])


def test_one_class():
    with pytest.raises(ValueError, match="one class"):
        CRLR().fit(uncentred("crlr")[0], np.ones(60))


AWKWARD = {
    "constant": lambda X: np.c_[X, np.full(len(X), 0.1)],
    "all constant": lambda X: np.ones_like(X),
    "duplicate": lambda X: np.c_[X, X[:, 0]],
    "rare": lambda X: np.c_[X, np.arange(len(X)) < 1, np.arange(len(X)) > 56],
    "single": lambda X: X[:, :1],
    "wide": lambda X: np.c_[X[:10], np.random.default_rng(0).normal(size=(10, 12))],
    "integer": lambda X: (3 * X).astype(int),
    "float32": lambda X: X.astype(np.float32),
    "tiny": lambda X: X * 1e-6,
    "huge": lambda X: X * 1e6,
    "mixed scales": lambda X: X * [1e-6, 1, 1e6],
}


@pytest.mark.slow
@both
@pytest.mark.parametrize("solver", ["DUAL", "CLARABEL"])
@pytest.mark.parametrize("form", AWKWARD)
def test_awkward_columns_fit_correctly(kind, solver, form):
    X, y = uncentred(kind)
    X = AWKWARD[form](X)
    assert_solved(ESTIMATOR[kind](solver=solver).fit(X, y[: len(X)]), X, y[: len(X)])


def test_separable_classes_need_a_bound():
    X = uncentred("crlr")[0]
    y = X[:, 0] > 0.5
    assert_solved(CRLR().fit(X, y), X, y)
    with pytest.raises(ValueError, match="separable"):
        CRLR(lambda3=math.inf).fit(X, y)


def test_warnings():
    X, y = uncentred("dwr", 300)
    coins = make_binary_selection_bias(500, random_state=1)
    spiky = np.c_[X, np.where(np.arange(300) < 3, 50, 0.1 * X[:, 0] ** 2)]
    for model, data, message in [
        (DWR(lambda3=30.0, solver="DUAL"), (X, y), "collapsed"),
        (DWR(lambda3=1.001), (X, y), "barely move"),
        (CRLR(lambda2=0.005, solver="DUAL"), (coins.X, coins.y), "class shares"),
        (
            DWR(dispersion_ratio=1.25, imbalance_fraction=0.2),
            (spiky, y + 3 * spiky[:, 3] * X[:, 1]),
            "variance of x3",
        ),
        (DWR(standardize=False), (X * [1e3, 1e3, 1], y), "standardize=True"),
    ]:
        with pytest.warns(WeightWarning, match=message):
            model.fit(*data)
        assert any(message in note for note in model.warnings_)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert DWR().fit(X, y).warnings_ == []


def test_a_free_total_with_huge_means_is_beyond_floating_point_and_says_so():
    X, y = uncentred("dwr")
    with pytest.warns(ConvergenceWarning, match="NOT certified.*standardize=True"):
        assert not DWR(lambda4=0.01).fit(X + 1e9, y).certificate_.converged
    assert DWR(lambda4=0.01, standardize=True).fit(X + 1e9, y).certificate_.converged
