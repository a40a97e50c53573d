"""Treatment effects from tables as users have them, and frames that are not pandas ones."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import stablecvx
from stablecvx import ConfounderBalancer, InfeasibleBoundsError
from stablecvx.diagnostics import correlations, worst_pairs
from stablecvx.weighting import causal_contributions


def survey(n=900, seed=0):
    """The effect is 3 on the treated. The middle region is both treated more and richer."""
    random = np.random.default_rng(seed)
    region, age = random.integers(1, 4, n), random.normal(size=n)
    t = random.random(n) < np.where(region == 2, 0.6, 0.2) + 0.1 * np.tanh(age)
    y = 3 * t + 4 * (region == 2) + age + random.normal(size=n)
    return pd.DataFrame({"t": 1 * t, "region": pd.Categorical(region), "age": age}), pd.Series(y)


def by_hand(X, y):
    dummies = pd.get_dummies(X, columns=["region"], drop_first=True).to_numpy(float)
    return ConfounderBalancer(0, estimand="ATT").fit(dummies).effect(y.to_numpy())


@pytest.mark.parametrize(
    "spell",
    [lambda x: x, lambda x: x.astype(str), lambda x: x.map({1: "north", 2: "mid", 3: "south"})],
)
def test_the_default_is_the_att_with_each_level_balanced(spell):
    X, y = survey()
    model = ConfounderBalancer("t").fit(X.assign(region=spell(X["region"])))
    assert model.effect(y) == pytest.approx(by_hand(X, y), abs=1e-6) == pytest.approx(3, abs=0.3)
    assert len(model.balance_) == 4 and model.balance_["after"].abs().max() < 1e-6
    assert list(model.feature_names_in_) == list(X) and model.thresholds_.shape == (3,)
    assert model.effect_interval(y)[1] - model.effect(y) < 0.3


def test_each_feature_s_effect_balances_levels_too():
    X, y = survey()
    effects = causal_contributions(X.sample(frac=1, random_state=0), y)
    assert list(effects.index) == ["t", "region=1", "region=2", "region=3", "age"]
    assert effects["t"] == pytest.approx(by_hand(X, y), abs=1e-6)


def test_a_series_is_matched_by_its_index():
    X, y = survey()
    model = ConfounderBalancer("t").fit(X.sort_values("age").iloc[50:])
    expected = by_hand(X[X["age"].rank() > 50], y[X["age"].rank() > 50])
    assert model.effect(y) == pytest.approx(expected, abs=1e-6)
    with pytest.raises(ValueError, match="index of y does not match"):
        model.effect(y.iloc[:850].set_axis(range(1000, 1850)))


def test_integer_labels_come_before_positions():
    X, y = survey()
    model = ConfounderBalancer(0).fit(X[["age", "region", "t"]].set_axis([7, 2020, 0], axis=1))
    assert model.effect(y) == pytest.approx(by_hand(X, y), abs=1e-6)
    assert model.balance_.index[0] == 7


@pytest.mark.parametrize(
    ("labels", "treated"), [(["2", "1"], "1"), ([2, 1], 1), (["0", "1"], None)]
)
def test_treatment_labels_are_taken_as_they_are(labels, treated):
    X, y = survey()
    model = ConfounderBalancer("t", treated=treated).fit(X.assign(t=np.array(labels)[X["t"]]))
    assert model.effect(y) == pytest.approx(by_hand(X, y), abs=1e-6)


def test_the_scale_of_sampling_weights_does_not_matter_and_that_of_counts_does():
    (X, y), sizes = survey(), np.random.default_rng(1).integers(1, 5, 900)
    found = [ConfounderBalancer("t").fit(X, None, c * sizes) for c in (1, 1e-4, 3e3)]
    for model in found[1:]:
        assert model.effect_interval(y) == pytest.approx(found[0].effect_interval(y), abs=1e-6)
        pd.testing.assert_frame_equal(model.groups_, found[0].groups_, atol=1e-3)
    counted = ConfounderBalancer("t", weight_type="counts").fit(X, None, sizes)
    rows = X.index.repeat(sizes)
    repeated = ConfounderBalancer("t").fit(X.loc[rows]).effect_interval(y.loc[rows])
    assert counted.effect_interval(y) == pytest.approx(repeated, abs=1e-6)
    assert np.ptp(counted.effect_interval(y)) < 0.7 * np.ptp(found[0].effect_interval(y))


@pytest.mark.slow
def test_intervals_under_sampling_weights_cover():
    covered = 0
    for seed in range(200):
        X, y = survey(300, seed)
        weights = np.random.default_rng(seed).lognormal(sigma=0.7, size=300)
        low, high = ConfounderBalancer("t").fit(X, None, weights).effect_interval(y)
        covered += low < 3 < high
    assert 180 <= covered <= 198


@pytest.mark.parametrize("column", ["age", "region"])
def test_a_gap_in_a_confounder_is_named(column):
    X = survey()[0]
    X.loc[5, column] = np.nan
    with pytest.raises(ValueError, match=f"'{column}' of X is missing"):
        ConfounderBalancer("t").fit(X)


@pytest.mark.parametrize("estimand", ["ATT", "ATC", "ATE", "overlap"])
def test_groups_that_a_plane_separates_are_refused_without_a_failed_fit(estimand, monkeypatch):
    X = survey()[0]
    X["pay"] = X["age"] + np.where(X["t"], 1, -1) * np.linspace(0.1, 0.3, 900)
    monkeypatch.delattr("stablecvx.weighting._effect_weights.EffectWeights._within")
    with pytest.raises(InfeasibleBoundsError, match="do not overlap.*'pay'"):
        ConfounderBalancer("t", estimand=estimand).fit(X)


def with_models(X, y, folder):
    """Each function that takes a frame of numbers, and something of what it gives."""
    model = stablecvx.DWR().fit(X, y)
    stablecvx.report(model, X, y, folder / "page.html", test=(X, y, y > 2))
    weighter = stablecvx.SRDO(columns=["age"], random_state=0)
    yield (folder / "page.html").read_text(encoding="utf-8")
    yield str(model.summary())
    yield stablecvx.bootstrap(model, X, y, groups=y.round(), n_resamples=3, random_state=0).to_csv()
    yield str(stablecvx.evaluate(model, X, y, y > 2))
    yield stablecvx.Reweighted(weighter, LinearRegression()).fit(X, y).coef_.round(8).tolist()
    yield stablecvx.DWRCV(schemes=["two_stage"]).fit(X, y, groups=y > 2).choice_
    yield stablecvx.one_hot_mask(X).tolist()
    yield correlations(X).round(8).to_csv(), worst_pairs(X, model.weights_).round(8).to_csv()


@pytest.mark.filterwarnings("error::UserWarning", "ignore::stablecvx.WeightWarning")
@pytest.mark.slow
def test_polars_gives_what_pandas_gives(tmp_path):
    pl = pytest.importorskip("polars")
    X, y = survey(200)
    X["region"] = X["region"].astype(str).astype("category")
    other, target = pl.from_pandas(X), pl.Series(y.to_numpy())
    found = [
        (
            ConfounderBalancer("t").fit(A).effect_interval(b),
            causal_contributions(A, b).round(8).to_csv(),
        )
        for A, b in ((X, y), (other, target))
    ]
    assert found[1][0] == pytest.approx(found[0][0]) and found[1][1] == found[0][1]
    tables = X.assign(y=y), other.with_columns(y=target)
    first, second = (stablecvx.TableModel.fit(table, "y").predict(table) for table in tables)
    assert second == pytest.approx(first)
    X = X.assign(region=X["region"].cat.codes.astype(float))
    results = with_models(X, y, tmp_path), with_models(pl.from_pandas(X), target, tmp_path)
    for first, second in zip(*results):
        assert second == first
    with pytest.raises(ValueError, match="'age' of X is missing"):
        stablecvx.DWR().fit(pl.DataFrame({"t": [1, 0, 1], "age": [3, None, 5]}), [1, 2, 3])
