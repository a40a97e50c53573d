import numpy as np
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.model_selection import cross_validate
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier

from stablecvx import SRDO, Decorrelator, GlobalBalancer, Reweighted
from stablecvx.datasets import make_collinear

DATA = make_collinear(600, 4, random_state=0)


class Spy(ClassifierMixin, BaseEstimator):
    def fit(self, X, y):
        self.real_, self.shuffled_ = X[y == 0], X[y == 1]
        return self

    def predict_proba(self, X):
        one = 1 / (1 + np.exp(-X[:, 0]))
        return np.c_[1 - one, one]


def test_default_lowers_the_error_in_beta():
    errors = np.zeros(2)
    for seed in range(10):
        data = make_collinear(random_state=seed)
        for index, W in enumerate([SRDO(random_state=seed).fit(data.X).weights_, None]):
            errors[index] += np.abs(
                LinearRegression().fit(data.X, data.y, W).coef_ - data.beta
            ).sum()
    assert errors[0] <= 0.8 * errors[1]


def test_the_penalty_is_the_weakest_that_keeps_least_squares_precise():
    def variance(X, W):
        rows = np.c_[StandardScaler().fit_transform(X), np.ones(len(X))]
        return np.sum(np.linalg.solve(rows.T * W @ rows, rows.T * W)[:-1] ** 2)

    for rho, allowed in (0.6, 2.2), (0.88, 0.8 / (1 - 0.88**2)), (0.95, 4.5):
        X = make_collinear(1000, 10, rho, random_state=0).X
        W = SRDO(random_state=0).fit(X).weights_
        assert variance(X, W) / variance(X, np.ones(1000)) == pytest.approx(allowed, rel=0.1)


def test_weights_are_the_odds_of_the_resampled_class():
    model, odds = SRDO(Spy()).fit(DATA.X), np.exp(DATA.X[:, 0])
    assert np.array_equal(model.classifiers_[0].real_, DATA.X)
    assert model.weights_ == pytest.approx(odds / odds.mean())
    assert model.predict_weights(np.zeros((1, 4))) == pytest.approx([1 / odds.mean()])


@pytest.mark.parametrize("resampling", ["replacement", "permutation"])
def test_only_the_chosen_columns_are_resampled(resampling):
    shuffled = SRDO(Spy(), resampling=resampling, columns=[0]).fit(DATA.X).classifiers_[0].shuffled_
    assert np.array_equal(shuffled[:, 1:], DATA.X[:, 1:])
    assert set(shuffled[:, 0]) <= set(DATA.X[:, 0])
    assert (len(set(shuffled[:, 0])) == 600) == (resampling == "permutation")
    assert abs(np.corrcoef(shuffled.T)[0, 1]) < 0.25


def test_cross_fitting_averaging_and_clipping():
    model = SRDO(Spy(), cv=3, n_resamples=2, clip=2).fit(DATA.X)
    assert [len(spy.real_) for spy in model.classifiers_] == [400] * 6
    assert model.weights_.max() / model.weights_.min() == pytest.approx(4)
    assert model.predict_weights(DATA.X) == pytest.approx(model.weights_)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("classifier", [DecisionTreeClassifier(), "authors"])
def test_weights_are_finite_and_seeded(classifier):
    first, second = (
        SRDO(classifier, cv=2, random_state=0).fit(DATA.X[:100]).weights_ for _ in "ab"
    )
    assert np.isfinite(first).all()
    assert np.array_equal(first, second)


@pytest.mark.parametrize(
    "options",
    [{"classifier": Ridge()}, {"resampling": "x"}, {"clip": 0.5}, {"cv": 1}, {"columns": [9]}],
)
def test_bad_settings(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        SRDO(**options).fit(DATA.X)


def test_reweighted_learns_weights_in_each_fold():
    model = Reweighted(Decorrelator(solver="DUAL"), make_pipeline(StandardScaler(), Ridge()))
    result = cross_validate(model, DATA.X, DATA.y, cv=2, return_estimator=True)
    own = Decorrelator(solver="DUAL").fit(DATA.X[300:]).weights_
    assert result["estimator"][0].weights_ == pytest.approx(own)


def test_reweighted_scales_weights_to_mean_one_and_needs_them_used():
    model = Reweighted(GlobalBalancer(solver="DUAL"), Ridge(50)).fit(DATA.X, DATA.y)
    assert model.coef_ == pytest.approx(
        Ridge(50).fit(DATA.X, DATA.y, 600 * model.weighter_.weights_).coef_
    )
    with pytest.raises(ValueError, match="sample_weight"):
        Reweighted(SRDO(), KNeighborsRegressor()).fit(DATA.X, DATA.y)


@pytest.mark.parametrize("most", [None, 0.8])
def test_weights_for_classes_are_divided_by_the_first_fits_variance(most):
    y = DATA.y > 0
    first = make_pipeline(StandardScaler(), LogisticRegression()).fit(DATA.X, y)
    p = first.predict_proba(DATA.X)
    expected = SRDO(random_state=0).fit(DATA.X).weights_ / p.prod(axis=1)
    expected *= p.max(axis=1) <= (most or 1)
    weighter = SRDO(task="classification", max_confidence=most, random_state=0)
    model = Reweighted(weighter, LogisticRegression()).fit(DATA.X, y)
    assert model.weights_ == pytest.approx(expected / expected.mean())
    assert (model.weights_ == 0).any() == bool(most)


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"task": "classification"}, None, "requires y"),
        ({"task": "classification"}, np.arange(600) % 3, "two classes"),
        ({"task": "classification", "max_confidence": 0.4}, DATA.y > 0, "range"),
        ({"max_confidence": 0.9}, None, "only to task"),
        ({"task": "ranking"}, None, "task must be"),
    ],
)
def test_bad_input_for_classes(options, y, message):
    with pytest.raises(ValueError, match=message):
        SRDO(**options).fit(DATA.X, y)


@pytest.mark.parametrize("count", [None, 2.0, 0.5])
@pytest.mark.parametrize("factor", [1 + 2.0**-51, 2.54])
def test_a_seed_gives_the_same_weights_to_repeated_rows_in_any_unit(count, factor):
    X = np.vstack([DATA.X[:200], DATA.X[:3]])
    counts = None if count is None else np.where(np.arange(len(X)) % 2, count, 1.0)
    one, other = (SRDO(random_state=0).fit(Z, None, counts).weights_ for Z in (X, X * factor))
    np.testing.assert_allclose(one, other, rtol=1e-9)
