"""CRLR's automatic bound on the L1 norm, alone and in the resampled search."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from stablecvx import CRLR, CRLRCV, DWR, evaluate
from stablecvx.datasets import make_logistic_selection_bias

AS_IN_KDD = {"validation": "resampled", "scoring": "average+5*stability", "min_gain": 0.0}
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(200, 4)) + 0.4 * RANDOM.normal(size=(200, 1))
SCORES = X @ [1.5, -1, 0.5, 0] + RANDOM.logistic(size=200)


@pytest.mark.parametrize("options", [{}, {"l1_fraction": 0.7, "lambda3": np.inf}])
@pytest.mark.parametrize("cuts", [[0], [-1, 1]])
def test_it_is_a_fraction_of_the_ridge_fits_norm(options, cuts):
    y, counts = np.digitize(SCORES, cuts), np.arange(200) % 3
    model = CRLR(lambda4="auto", **options).fit(X, y, counts)
    each = model.bounds_ if len(cuts) > 1 else [model.bounds_]
    for label, coefficients, bounds in zip(model.classes_[-len(each) :], model.coef_, each):
        ridge = LogisticRegression(tol=1e-10).fit(X, y == label, counts).coef_
        expected = options.get("l1_fraction", 0.4) * np.abs(ridge).sum()
        assert bounds["lambda4"] == pytest.approx(expected, rel=1e-4)
        assert np.abs(coefficients).sum() == pytest.approx(expected, rel=1e-4)


def test_it_is_off_by_default_and_is_crlrs_alone():
    assert CRLR().fit(X, SCORES > 0).bounds_["lambda4"] == np.inf
    with pytest.raises(ValueError, match="lambda1"):
        DWR(lambda1="auto").fit(X, SCORES)
    with pytest.raises(ValueError, match=r"l1_fraction must be in the range \(0, 1\]"):
        CRLR(lambda4="auto", l1_fraction=0).fit(X, SCORES > 0)


def test_neither_bound_is_stable_alone_and_the_search_finds_both():
    def draw(r, seed):
        return make_logistic_selection_bias(2000, 20, r, protocol="published", random_state=seed)

    train, tests = draw(0.75, 0), [draw(r, 1) for r in (0.1, 0.5, 0.9)]
    X, y = (np.concatenate([getattr(each, part) for each in tests]) for part in "Xy")

    def stability(model):
        return evaluate(model.fit(train.X, train.y), X, y, np.repeat(range(3), 2000)).stability

    alone = stability(CRLR(imbalance_fraction=1e-4)), stability(CRLR(lambda4="auto"))
    assert stability(CRLR(imbalance_fraction=1e-4, lambda4="auto")) < 0.6 * min(alone)
    search = CRLRCV(**AS_IN_KDD, schemes=["two_stage"])
    assert stability(search) < 0.6 * min(alone) and "L1 norm 0.4" in search.choice_


def test_the_search_refuses_a_constant_that_its_score_prefers():
    train = make_logistic_selection_bias(600, 20, 0.85, protocol="published", random_state=0)
    options = {"schemes": ["two_stage"], "imbalance_fractions": [0.5], "l1_fractions": [1e-4]}
    search = CRLRCV(**AS_IN_KDD, **options).fit(train.X, train.y)
    # A constant probability of a half would score 0.5, with no spread at all.
    assert search.cv_results_["score"][search.best_index_] > 0.5
    assert "constant" in search.cv_results_["failure"].iloc[-1]
    assert len(set(search.predict(train.X))) == 2
    fixed = CRLRCV(**AS_IN_KDD, **options, lambda4=9.0).fit(train.X, train.y)
    assert "l1_fraction" not in fixed.cv_results_
