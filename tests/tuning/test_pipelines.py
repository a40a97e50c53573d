"""Searches, intervals, scores and reports among scikit-learn's own objects."""

import inspect
import re
import warnings

import joblib
import numpy as np
import pandas as pd
import pytest
from house_table import houses
from oracles import uncentred
from sklearn.compose import make_column_transformer
from sklearn.linear_model import HuberRegressor, LinearRegression, Ridge
from sklearn.metrics import make_scorer, mean_absolute_error, roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC

import stablecvx
from stablecvx import CRLRCV, DWR, DWRCV, Reweighted, bootstrap, evaluate, one_hot_mask, report
from stablecvx.diagnostics import dependence
from stablecvx.tuning._choice import Gains

X, y = uncentred("dwr", 90)
GROUPS = np.arange(90) % 3
FEW = {"imbalance_fractions": [0.5], "schemes": ["two_stage"]}
TABLE = houses()
FRAME, PRICE = TABLE.drop(columns="price"), TABLE["price"]


def encoded(model):
    columns = (OneHotEncoder(drop="first"), ["town"]), (StandardScaler(), ["area", "age"])
    return make_pipeline(make_column_transformer(*columns, verbose_feature_names_out=False), model)


def test_scikit_learns_scorers():
    plain = LinearRegression().fit(X[GROUPS > 0], y[GROUPS > 0])
    expected = -mean_absolute_error(y[::3], plain.predict(X[::3]))
    for scoring in (
        "neg_mean_absolute_error",
        make_scorer(mean_absolute_error, greater_is_better=False),
    ):
        results = DWRCV(scoring=scoring, **FEW).fit(X, y, GROUPS).cv_results_
        assert results["split0_score"][0] == pytest.approx(expected)
        scores = results.filter(like="split").mean(axis=1)
        assert results["gain"][1] == pytest.approx(1 - scores[1] / scores[0])
    labels = y > np.median(y)
    search = CRLRCV(scoring="roc_auc", validation="resampled", **FEW).fit(X, labels)
    in_sample = roc_auc_score(labels, search.predict_proba(X)[:, 1])
    assert search.cv_results_["score"].between(0.5, 1).all() and in_sample > 0.5
    with pytest.raises(ValueError, match="scikit-learn scorer"):
        DWRCV(scoring="best").fit(X, y)


def test_fixed_bounds_are_not_searched():
    search = DWRCV(lambda1=0.5, lambda3=1.5).fit(X, y, GROUPS)
    assert np.abs(search.coef_).sum() == pytest.approx(0.5)
    assert len(search.cv_results_) == 1 + 2 * 3
    # Uniform weights on a split are more dispersed than this bound on all the rows allows.
    search = CRLRCV(lambda2=1.2 / 90, **FEW).fit(X, y > np.median(y), GROUPS)
    assert search.cv_results_["failure"].tolist() == ["", ""]
    with pytest.raises(ValueError, match="lambda2 must be"):
        DWRCV(lambda2=-1).fit(X, y)


@pytest.mark.parametrize(
    ("ratios", "made_up", "by_group"),
    [
        ([[0.97] * 6], 0, 1),  # steady but small
        ([[0.5, 0.6, 0.99, 0.99, 1, 1]], 0, 1),  # two lucky splits
        ([[0.9, 0.8] * 3, [0.7, 0.6] * 3], 1, 2),  # the first is two-stage, and the second joint
        ([[0.97] * 6, [0.7, 0.6] * 3], 2, 2),
    ],
)
def test_the_rule(ratios, made_up, by_group):
    gains = Gains.of(np.array([[1.0] * 6, *ratios]), "average")
    assert gains.choose(0.02, np.arange(len(ratios) + 1) == 1) == made_up
    assert gains.choose(0.02, None) == by_group


def test_threads_leave_the_warning_filters_alone(monkeypatch):
    entered, usual = [], warnings.catch_warnings.__enter__

    def spy(self):
        caller = inspect.currentframe().f_back.f_globals["__name__"]
        entered.extend([caller] * caller.startswith("stablecvx"))
        return usual(self)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", spy)
    with joblib.parallel_config("threading"):
        DWRCV(n_jobs=2, n_splits=4, validation="resampled", **FEW).fit(X, y)
        bootstrap(DWR(), X, y, n_resamples=4, n_jobs=2)
    DWRCV(solver="CLARABEL", **FEW).fit(X, y, GROUPS)
    assert entered == []


def test_bootstrap_names_a_pipelines_features():
    model = encoded(LinearRegression())
    found = bootstrap(model, FRAME, PRICE, n_resamples=20, random_state=0)
    assert list(found.index) == ["town_Saint Malo", "town_Århus", "area", "age", "(intercept)"]
    assert found["estimate"][:4].tolist() == pytest.approx(model.fit(FRAME, PRICE)[-1].coef_)
    with pytest.raises(ValueError, match="effect_interval"):
        bootstrap(stablecvx.Decorrelator(), X, y)


def test_bootstrap_draws_whole_groups_or_passes_them_on():
    copies = np.repeat(np.arange(90), 4)
    once, rows, whole = (
        bootstrap(LinearRegression(), *data, random_state=0, **options)["std_error"]
        for data, options in [
            ((X, y), {}),
            ((X[copies], y[copies]), {}),
            ((X[copies], y[copies]), {"groups": copies}),
        ]
    )
    assert whole.tolist() == pytest.approx(once.tolist(), rel=0.25)
    assert (rows < 0.65 * once).all()

    class Spy(LinearRegression):
        def fit(self, X, y, groups):
            assert np.bincount(groups).tolist() == [30, 30, 30]
            return super().fit(X, y)

    assert (
        len(bootstrap(make_pipeline(StandardScaler(), Spy()), X, y, groups=GROUPS, n_resamples=3))
        == 4
    )


def test_evaluate_takes_a_classifier_without_probabilities():
    labels = np.where(PRICE > PRICE.median(), "dear", "cheap")
    model = encoded(LinearSVC()).fit(FRAME, labels)
    found = evaluate(model, FRAME, labels, np.zeros(80)).by_environment
    assert found["error_rate"].item() == pytest.approx(1 - model.score(FRAME, labels))


@pytest.mark.parametrize(
    "model",
    [
        encoded(DWR(balance_mask=one_hot_mask(["town", "town", "area", "age"]))),
        pytest.param(encoded(DWRCV(**FEW)), marks=pytest.mark.slow),
        encoded(Reweighted(stablecvx.Decorrelator(), make_pipeline(StandardScaler(), Ridge()))),
    ],
    ids=["DWR", "DWRCV", "Reweighted"],
)
@pytest.mark.filterwarnings("error:X .*feature names")
def test_a_report_on_a_pipeline_shows_its_controls(model, tmp_path):
    test = FRAME, PRICE, FRAME["town"]
    report(model.fit(FRAME, PRICE), FRAME, PRICE, tmp_path / "r.html", test=test)
    page = (tmp_path / "r.html").read_text("utf-8")
    figures = re.findall(
        r"<td>([\d,.]+)</td>", page.partition("<th>average RMSE</th>")[2].partition("</tr>")[0]
    )
    shown = [float(figure.replace(",", "")) for figure in figures]
    assert shown[0] == pytest.approx(evaluate(model, *test).average, rel=1e-3)
    assert "<th>town_Århus</th>" in page and "<th>correlation</th>" in page
    if isinstance(model[-1], DWR):
        free = encoded(DWR(lambda2=np.inf, lambda3=np.mean(model[-1].weights_ ** 2)))
        robust = encoded(make_pipeline(StandardScaler(), HuberRegressor(max_iter=1000)))
        expected = [evaluate(each.fit(FRAME, PRICE), *test).average for each in (free, robust)]
        assert shown[2:] == pytest.approx(expected, rel=1e-3)


def test_dependence_tells_shrinking_from_decorrelating():
    # These weights keep the small copy of the data, which is as correlated as the large one.
    centred = X - X.mean(axis=0)
    table = dependence(np.vstack([centred, 3 * centred]), np.repeat([1.0, 0.0], 90))
    assert (table["after"] / table["before"]).tolist() == pytest.approx([0.2, 1, 0.2])
    expected = np.sqrt(np.mean(np.corrcoef(X.T)[np.triu_indices(3, 1)] ** 2))
    assert table["before"].tolist() == pytest.approx([expected, expected, 1])


@pytest.mark.parametrize("drop_first", [False, True])
def test_one_hot_mask(drop_first):
    frame = pd.get_dummies(FRAME.assign(side=list("nsew") * 20), drop_first=drop_first)
    source = np.array([name.partition("_")[0] for name in frame])
    for given in (frame, frame.to_numpy(float), list(source)):
        assert np.array_equal(one_hot_mask(given), source[:, None] != source)
    assert one_hot_mask(pd.DataFrame({"pool": [1, 0, 0], "porch": [0, 1, 0]}))[0, 1]
