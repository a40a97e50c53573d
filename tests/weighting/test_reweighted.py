import numpy as np
import pytest
import sklearn
from oracles import uncentred
from sklearn.compose import TransformedTargetRegressor
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stablecvx import Decorrelator, Reweighted

X, y = uncentred("dwr", 90)
W = Decorrelator().fit(X).weights_
GROUPS, COUNTS = np.arange(90) % 3, np.linspace(1, 2, 90)


def scaled():
    return make_pipeline(StandardScaler(), Ridge())


@pytest.mark.parametrize(
    "estimator",
    [
        scaled(),
        GridSearchCV(scaled(), {"ridge__alpha": [1.0]}),
        TransformedTargetRegressor(scaled(), transformer=StandardScaler()),
    ],
    ids=lambda each: type(each).__name__,
)
def test_the_weights_reach_the_model_within(estimator):
    expected = scaled().fit(X, y, ridge__sample_weight=W).predict(X)
    model = Reweighted(Decorrelator(), estimator).fit(X, y)
    assert model.predict(X) == pytest.approx(expected)
    assert model.score(X, y, COUNTS) == pytest.approx(r2_score(y, expected, sample_weight=COUNTS))


def test_an_estimator_that_takes_no_weights_is_named():
    with pytest.raises(ValueError, match="KNeighborsRegressor.fit does not take"):
        Reweighted(Decorrelator(), GridSearchCV(KNeighborsRegressor(), {})).fit(X, y)


def test_metadata_routing():
    expected = scaled().fit(X, y, ridge__sample_weight=W).predict(X)
    with sklearn.config_context(enable_metadata_routing=True):
        steps = scaled()
        steps[0].set_fit_request(sample_weight=False)
        steps[1].set_fit_request(sample_weight=True).set_score_request(sample_weight=False)
        assert Reweighted(Decorrelator(), steps).fit(X, y).predict(X) == pytest.approx(expected)
        search = GridSearchCV(steps[1], {"alpha": [1.0]}, cv=GroupKFold(3))
        model = Reweighted(Decorrelator(), search)
        assert cross_val_score(model, X, y, params={"groups": GROUPS}, cv=2).min() > 0.3
        counted = Reweighted(Decorrelator(), Ridge()).set_fit_request(sample_weight=True)
        outer = make_pipeline(steps[0], counted).fit(X, y, sample_weight=COUNTS)
        assert counted is outer[-1] and counted.weights_.mean() == pytest.approx(1.5)
