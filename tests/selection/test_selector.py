import json

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

import stablecvx
from stablecvx import CRLR, SRDO, Decorrelator, StableSelector, WeightWarning, datasets
from stablecvx.reporting import plot_selection
from stablecvx.selection._dependence import explained_by_others
from stablecvx.selection._ties import coefficient_falls, coefficients, correlations, ties

DATA = datasets.make_selection_bias(1000, 6, random_state=0)
BITS = datasets.make_logistic_selection_bias(2000, 17, protocol="published", random_state=0)


class Given(BaseEstimator):
    def __init__(self, weights):
        self.weights = weights

    def fit(self, X):
        self.weights_ = self.weights
        return self


@pytest.fixture(scope="module")
def fitted():
    return StableSelector().fit(pd.DataFrame(DATA.X, columns=[*"abcde", "$v$"]), DATA.y)


def test_a_regression_loses_only_its_biased_feature(fitted):
    assert fitted.get_feature_names_out().tolist() == [*"abcde"]
    for column, weights in ("before", None), ("after", fitted.weights_):
        expected = LinearRegression().fit(scale(DATA.X), scale(DATA.y), weights).coef_
        assert fitted.ties_[column].to_numpy() == pytest.approx(expected)


def test_classes_lose_only_their_biased_features():
    selector = StableSelector().fit(BITS.X, np.array(["no", "yes"])[BITS.y])
    assert selector.get_support().tolist() == BITS.stable.tolist()
    covariance = np.cov(np.c_[BITS.y, BITS.X].T, aweights=selector.weights_)
    expected = covariance[0, 1:] / np.sqrt(covariance[0, 0] * covariance.diagonal()[1:])
    assert selector.ties_["after"].to_numpy() == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::stablecvx.WeightWarning")
def test_a_feature_that_matters_to_one_of_three_classes_is_kept():
    extra = np.random.default_rng(0).integers(0, 2, len(BITS.y))
    selector = StableSelector().fit(np.c_[extra, BITS.X], BITS.y * (1 + extra))
    assert selector.task_ == "classification"
    assert selector.get_support().tolist() == [True, *BITS.stable]


@pytest.mark.filterwarnings("ignore::stablecvx.WeightWarning")
@pytest.mark.parametrize("seed", range(3))
def test_correlated_causes_in_a_true_linear_model_are_all_kept(seed):
    data = datasets.make_collinear(500, 6, 0.7, random_state=seed)
    y = data.X @ data.beta + np.random.default_rng(seed).normal(size=500)
    assert StableSelector().fit(data.X, y).get_support().all()


def correlated_causes(seed, kind, correlation, classes, spurious=0, falling=False):
    """Eight causes, and then signs that agree with the second class four times in five."""
    random = np.random.default_rng(seed)
    lags = np.abs(np.subtract.outer(range(8), range(8)))
    covariance = correlation ** (lags if kind == "chained" else np.sign(lags))
    X = random.multivariate_normal(np.zeros(8), covariance, 1500, method="cholesky")
    X = np.sign(X) if kind == "binary" else X
    slopes = np.array([np.zeros(8), np.linspace(1.2, 0.5, 8), np.resize([0.9, 0.7, -1], 8)])
    if falling:
        slopes[1:] = np.geomspace(1.5, 0.2, 8), np.geomspace(0.2, 1.5, 8) * np.resize([1, 1, -1], 8)
    y = np.argmax(X @ slopes[:classes].T + random.gumbel(size=(1500, classes)), axis=1)
    agrees = random.random((1500, spurious)) < 0.8
    return np.c_[X, agrees == (y == 1)[:, None]], y


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize(
    ("kind", "correlation"), [("normal", 0.5), ("binary", 0.5), ("binary", 0.8), ("chained", 0.8)]
)
def test_correlated_causes_of_a_class_are_kept_although_they_are_suspects(
    kind, correlation, classes
):
    found = [
        StableSelector().fit(*correlated_causes(seed, kind, correlation, classes))
        for seed in range(3)
    ]
    assert any(selector.evidence_["suspect"].any() for selector in found)
    assert all(selector.get_support().all() for selector in found)


def test_features_with_no_tie_do_not_vouch_for_dropping_every_cause():
    X, y = correlated_causes(0, "binary", 0.8, 2)
    noise = np.random.default_rng(1).integers(0, 2, (len(y), 3))
    assert StableSelector().fit(np.c_[X, noise], y).get_support().all()


@pytest.mark.parametrize("seed", range(3))
def test_spurious_features_are_told_from_the_correlated_causes_beside_them(seed):
    selector = StableSelector().fit(*correlated_causes(seed, "normal", 0.5, 3, spurious=3))
    assert selector.evidence_["suspect"][:8].any()
    assert selector.get_support().tolist() == [True] * 8 + [False] * 3


def test_spurious_features_are_dropped_although_every_cause_is_a_suspect_too():
    selector = StableSelector().fit(*correlated_causes(2, "binary", 0.5, 2, spurious=3))
    assert selector.evidence_["suspect"].all() and not selector.warnings_
    assert selector.get_support().tolist() == [True] * 8 + [False] * 3


@pytest.mark.parametrize("seed", range(3))
def test_the_strongest_cause_is_not_dropped_along_with_spurious_features(seed):
    X, y = correlated_causes(seed, "binary", 0.5, 3, spurious=3, falling=True)
    selector = StableSelector().fit(X, y)
    assert selector.evidence_["suspect"].iloc[0]
    assert selector.get_support().tolist() == [True] * 8 + [False] * 3


def r_squared(X, j, others, weights=None):
    return (
        LinearRegression().fit(X[:, others], X[:, j], weights).score(X[:, others], X[:, j], weights)
    )


def test_the_evidence_is_that_of_plain_regressions(fitted):
    residuals = DATA.X - LinearRegression().fit(DATA.y[:, None], DATA.X).predict(DATA.y[:, None])
    for column, X in ("dependence", DATA.X), ("dependence_given_y", residuals):
        expected = [r_squared(X, j, np.arange(6) != j) for j in range(6)]
        assert fitted.evidence_[column].to_numpy() == pytest.approx(expected, abs=1e-5)
    before, after = fitted.ties_["before"], fitted.ties_["after"]
    expected = np.sign(before) * (before - after)
    assert fitted.evidence_["coefficient_fall"].to_numpy() == pytest.approx(expected.to_numpy())


def test_a_categorys_own_indicators_do_not_count_as_dependence():
    random = np.random.default_rng(0)
    level, counts = random.integers(0, 3, 200), random.integers(1, 4, 200)
    X = np.c_[np.eye(3)[level], level[:, None] + random.normal(size=(200, 2))]
    X -= np.average(X, 0, counts)
    X /= np.sqrt(np.average(X**2, 0, counts))
    mask = stablecvx.one_hot_mask([*"aaabc"])
    expected = [r_squared(X, j, mask[j], counts) for j in range(5)]
    assert explained_by_others(X, counts, mask) == pytest.approx(expected, abs=1e-5)


def test_a_rows_influence_on_a_fall_is_the_derivative_in_its_count():
    random = np.random.default_rng(0)
    X, y, W = random.normal(size=(30, 3)), random.normal(size=(30, 1)), random.random(30)
    moved = [1 + step * (np.arange(30) == 4) for step in (1e-6, -1e-6, 0)]
    up, down, found = (coefficient_falls(X, y, counts, [W * counts]) for counts in moved)
    assert found.influence[4] == pytest.approx((up.values - down.values) / 2e-6, abs=1e-8)


def test_units_change_nothing(fitted):
    other = StableSelector().fit(DATA.X * np.logspace(-4, 4, 6) + 7, 1e3 * DATA.y - 5)
    assert other.ties_.to_numpy(float) == pytest.approx(fitted.ties_.to_numpy(float), abs=2e-3)


@pytest.mark.parametrize("measure", [coefficients, correlations])
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_rows_influence_is_the_derivative_in_its_count(measure, outputs):
    random = np.random.default_rng(0)
    X, Y, W = random.normal(size=(30, 3)), random.normal(size=(30, outputs)), random.random(30)
    moved = [W * (1 + step * (np.arange(30) == 4)) for step in (1e-6, -1e-6)]
    up, down = (ties(measure, X, Y, [each] * outputs).values for each in moved)
    found = ties(measure, X, Y, [W] * outputs).influence[4]
    assert found == pytest.approx((up - down) / 2e-6, abs=1e-8)


@pytest.mark.filterwarnings("ignore::stablecvx.WeightWarning")
@pytest.mark.parametrize("weighter", [SRDO(random_state=0), Decorrelator()], ids=repr)
def test_any_weighter_gives_the_weights(weighter):
    selector = StableSelector(weighter).fit(DATA.X, DATA.y)
    assert selector.weights_ == pytest.approx(weighter.fit(DATA.X).weights_)
    expected = LinearRegression().fit(scale(DATA.X), scale(DATA.y), weighter.weights_).coef_
    assert selector.ties_["after"].to_numpy() == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore::stablecvx.WeightWarning")
def test_a_weighter_may_have_weights_for_each_class():
    X, y = DATA.X[:200], np.digitize(DATA.y[:200], [-0.4, 0.4])
    selector = StableSelector(CRLR()).fit(X, y)
    assert selector.weights_.shape == (3, 200) and selector.get_support()[:3].all()


def mixture():
    """Two groups, in each of which the features are independent of each other and of y."""
    group = np.arange(2000) < 1000
    rows = np.random.default_rng(0).normal(size=(2000, 3)) + 4 * group[:, None]
    return rows[:, :2], rows[:, 2], Given(1.0 * group)


@pytest.mark.parametrize(
    ("X", "y", "weighter", "reason"),
    [
        (*mixture(), "no feature's tie"),
        (DATA.X, DATA.y, Decorrelator(lambda2=0.0, lambda3=1.001), "cannot be balanced.*lambda"),
        (DATA.X, DATA.y, Given(np.ones(1000)), "cannot be balanced well enough"),
        (DATA.X, DATA.y, Given(1.0 * (np.arange(1000) < 4)), "about 4 rows"),
        (DATA.X[:, :1], DATA.y, None, "nothing to balance"),
        (DATA.X[:5], DATA.y[:5], None, "too few rows"),
    ],
)
def test_every_feature_is_kept_with_the_reason(X, y, weighter, reason):
    with pytest.warns(WeightWarning, match=reason):
        selector = StableSelector(weighter).fit(X, y)
    assert np.array_equal(selector.transform(X), X) and len(selector.warnings_) == 1


@pytest.mark.parametrize(
    "options",
    [
        {"task": "other"},
        {"threshold": 1},
        {"confidence": 0.1},
        {"weighter": "DWR"},
        {"balance_mask": np.ones((6, 6), bool), "weighter": Decorrelator()},
    ],
)
def test_bad_arguments(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        StableSelector(**options).fit(DATA.X, DATA.y)


def test_the_plot_has_the_tables_figures(fitted):
    ax = plot_selection(fitted)
    drawn = {line.get_label(): line.get_xdata() for line in ax.lines}
    for name in ("before", "after"):
        assert sorted(drawn[name]) == sorted(fitted.ties_[name])
    assert ax.get_yticklabels()[-1].get_text() == r"\$v\$ (dropped)"


def test_a_pipelines_report_compares_it_with_every_feature(tmp_path):
    model = make_pipeline(StableSelector(), LinearRegression()).fit(DATA.X, DATA.y)
    test = datasets.make_selection_bias(400, 6, -2.0, random_state=1)
    where = np.arange(400) % 2
    stablecvx.report(model, DATA.X, DATA.y, tmp_path / "r.html", test=(test.X, test.y, where))
    plain = LinearRegression().fit(DATA.X, DATA.y)
    ours, theirs = (stablecvx.evaluate(x, test.X, test.y, where).average for x in (model, plain))
    page = (tmp_path / "r.html").read_text("utf-8")
    assert "keeps 5 of 6" in page and f"{1 - ours / theirs:.1%} below" in page


@pytest.mark.parametrize("data", [DATA, BITS], ids=["regression", "classes"])
def test_the_command_saves_the_model_of_the_kept_features(command, data):
    frame = pd.DataFrame(data.X).add_prefix("x")
    frame.assign(y=data.y).to_csv("t.csv", index=False)
    fit = "fit", "t.csv", "--target", "y", "--method", "select"
    status, output, _ = command(*fit, "--json", "--out", "m.json", "--report", "r.html")
    kept = [name for name, row in json.loads(output)["selection"].items() if row["kept"]]
    model = stablecvx.load("m.json")
    if data is DATA:
        assert (status, kept) == (0, [*frame][:5])
        expected = LinearRegression().fit(frame[kept], data.y).predict(frame[kept])
        assert model.predict(frame) == pytest.approx(expected)
        assert "before and after balancing" in command(*fit)[1]
        assert "does not apply to select" in command(*fit, "--lambda2", "1")[2]
    else:
        assert (status, kept) == (0, [*frame][:9])
        rows = scale(frame[kept])
        expected = LogisticRegression(max_iter=1000).fit(rows, data.y).predict_proba(rows)
        assert model.predict_proba(frame) == pytest.approx(expected, abs=1e-6)
