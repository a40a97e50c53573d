"""Default settings on ordinary tables: skewed outcomes, mixed units and rare flags."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from variants import Quantile

from stablecvx import (
    CRLR,
    DWR,
    DWRCV,
    Decorrelator,
    InfeasibleBoundsError,
    PenalizedDWR,
    load,
    report,
    save,
)
from stablecvx._engine.dual import DualSolver
from stablecvx.datasets import make_selection_bias
from stablecvx.tuning import bound_path, frontier, to_bounds, to_fractions


def correlated(n=600, seed=0):
    random = np.random.default_rng(seed)
    return random.normal(size=(n, 4)) + 0.5 * random.normal(size=(n, 1)), random


def skewed():
    X, random = correlated()
    return X, X @ [0.3, -0.2, 0.1, 0] + random.lognormal(sigma=1.2, size=len(X))


def mixed():
    X, random = correlated()
    return X * [1, 0.1, 2e3, 5e4] + [0, 0, 1e4, 0], X.sum(axis=1) + random.normal(size=len(X))


def shift(model, X, y):
    found = model.predict_proba(X)[:, 1] if isinstance(model, CRLR) else model.predict(X)
    return abs(found.mean() - y.mean()) / y.std()


def test_the_mean_of_a_skewed_outcome_is_kept_and_the_summary_says_how():
    X, y = skewed()
    model = DWR().fit(X, y)
    assert shift(model, X, y) <= 0.1 < shift(DWR(dispersion_ratio=1.25).fit(X, y), X, y)
    assert "To keep the mean prediction, the dispersion was held" in str(model.summary())
    assert model.certificate_.converged
    assert DWR(**model.bounds_).fit(X, y).coef_ == pytest.approx(model.coef_, abs=1e-4)


@pytest.mark.parametrize("given", [{"dispersion_ratio": 1.25}, {"lambda3": 1.6}])
def test_a_number_for_the_dispersion_is_never_overridden(given):
    X, y = skewed()
    model, plain = DWR(**given).fit(X, y), DWR(**given, imbalance_fraction=0.2).fit(X, y)
    assert model.bounds_ == pytest.approx(plain.bounds_) and not model.adjustments_


@pytest.mark.parametrize("given", [{"imbalance_fraction": 0.3}, {"lambda2": 0.2}])
def test_a_number_for_the_balance_is_never_overridden(given):
    X, y = skewed()
    model = DWR(**given).fit(X, y)
    expected = given.get("lambda2", 0.3 * model.uniform_imbalance_)
    assert model.bounds_["lambda2"] == pytest.approx(expected) and shift(model, X, y) <= 0.1


def test_the_mean_is_that_of_the_rows_as_they_count():
    (X, y), counts = skewed(), np.random.default_rng(1).integers(1, 4, 600)
    model = DWR().fit(X, y, counts)
    assert shift(model, X.repeat(counts, axis=0), y.repeat(counts)) <= 0.1


def test_another_loss_keeps_the_mean_of_its_own_unweighted_fit():
    X, y = skewed()
    plain = DWR(lambda2=np.inf, lambda3=np.inf, scheme="two_stage", program=Quantile).fit(X, y)
    model = DWR(program=Quantile).fit(X, y)
    assert abs(model.predict(X).mean() - plain.predict(X).mean()) <= 0.1 * y.std()
    assert shift(plain, X, y) > 0.1


def test_crlr_loosens_its_balance_to_keep_the_mean_probability():
    data = pytest.importorskip("statsmodels.datasets.fair").load_pandas().data
    X, y = data.drop(columns="affairs"), 1.0 * (data["affairs"] > 0)
    model = CRLR().fit(X, y)
    assert shift(model, X, y) <= 0.1 < shift(CRLR(imbalance_fraction=0.05).fit(X, y), X, y)
    assert "of the imbalance was allowed" in model.adjustments_[0] and not model.warnings_


def test_each_of_several_classes_keeps_its_mean_probability():
    X, y = load_iris(return_X_y=True)
    models = OneVsRestClassifier(LogisticRegression()), CRLR(), CRLR(imbalance_fraction=0.05)
    plain, kept, fixed = (each.fit(X, y).predict_proba(X).mean(axis=0) for each in models)
    assert abs(kept - plain).max() <= 0.1 * np.sqrt(2 / 9) < abs(fixed - plain).max()


def test_the_rows_of_a_rare_flag_are_not_all_dropped():
    X, random = correlated()
    flag = np.arange(600) < 6
    y = X.sum(axis=1) + random.normal(size=600) + flag * np.resize([25, -25], 600)
    X = np.column_stack([X, flag * 8.0])
    fixed = DWR(dispersion_ratio=1.25, imbalance_fraction=0.2).fit(X, y)
    assert any("crush the variance of x4" in text for text in fixed.warnings_)
    model = DWR().fit(X, y)
    assert np.cov(X[:, 4], aweights=model.weights_) > 0.1 * X[:, 4].var()


@pytest.mark.parametrize("structure", ["independent", "s_to_v", "v_to_s"])
def test_the_paper_s_generator_needs_no_adjustment(structure):
    data = make_selection_bias(structure=structure, random_state=1)
    fixed = DWR(imbalance_fraction=0.2, dispersion_ratio=1.25, standardize=False)
    model = DWR().fit(data.X, data.y)
    assert np.array_equal(model.coef_, fixed.fit(data.X, data.y).coef_)
    assert "standardize" not in model.bounds_


@pytest.mark.parametrize("kind", [DWR, CRLR, Decorrelator])
def test_mixed_units_are_scaled_and_the_bounds_say_so(kind):
    X, y = mixed()
    y = y > 0 if kind is CRLR else y
    model = kind().fit(X, y)
    assert model.weights_ == pytest.approx(kind(standardize=True).fit(X, y).weights_)
    assert model.bounds_["standardize"] is True and not model.warnings_
    again = kind(**model.bounds_).fit(X, y)
    assert again.weights_ == pytest.approx(model.weights_, abs=1e-3 * model.weights_.mean())
    assert "standardize" not in again.bounds_


@pytest.mark.parametrize(
    "given",
    [{"lambda2": 1e14}, {"lambda1": 50.0}, {"constraints": lambda W, beta: [beta[0] <= 0.5]}],
)
def test_a_bound_in_the_data_s_units_applies_to_them(given):
    X, y = mixed()
    model, as_given = DWR(**given).fit(X, y), DWR(**given, standardize=False).fit(X, y)
    assert np.array_equal(model.coef_, as_given.coef_) and "standardize" not in model.bounds_


@pytest.mark.parametrize("given", [{"lambda3": 1.5}, {"constraints": lambda W, beta: [W <= 3]}])
def test_a_bound_on_the_weights_alone_does_not_prevent_scaling(given):
    assert DWR(**given).fit(*mixed()).bounds_["standardize"]


def test_whatever_is_derived_from_a_scaled_fit_is_scaled_alike(tmp_path):
    X, y = mixed()
    model, scaled = DWR().fit(X, y), DWR(standardize=True).fit(X, y)
    assert to_fractions(model, X) == pytest.approx(to_fractions(scaled, X))
    assert to_bounds(DWR(), X, imbalance_fraction=0.4) == pytest.approx(
        to_bounds(scaled, X, imbalance_fraction=0.4) | {"standardize": True}
    )
    assert frontier(model, X, [0.9])["standardize"].all()
    penalized = PenalizedDWR.from_constrained(model).fit(X, y)
    assert penalized.coef_ == pytest.approx(model.coef_, rel=1e-3)
    paths = [bound_path(each, X, y, "lambda3", [1.5, 2]).coefficients for each in (model, scaled)]
    pd.testing.assert_frame_equal(*paths)
    search = DWRCV(n_splits=2, schemes=["two_stage"], imbalance_fractions=[0.5]).fit(X, y)
    assert search.bounds_["standardize"] and search.best_params_["standardize"]
    save(model, tmp_path / "model.json")
    assert "standardised, because their scales differ" in str(
        load(tmp_path / "model.json").summary()
    )
    report(model, X, y, tmp_path / "report.html", test=(X, y, X[:, 0] > 0))
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "are on standardised columns" in page and "It is infinite for a binding" in page


def test_suggested_bounds_carry_the_scaling():
    X, y = mixed()
    with pytest.raises(InfeasibleBoundsError) as caught:
        DWR(lambda3=0.5).fit(X, y)
    assert caught.value.suggested_bounds["standardize"] is True


def test_more_columns_than_rows_leave_the_coefficients_undetermined():
    X = np.random.default_rng(0).normal(size=(12, 15))
    assert any("do not determine" in text for text in DWR().fit(X, X[:, 0]).warnings_)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("model", [DWR(), Decorrelator(), DWRCV()])
def test_a_gap_names_its_column(model, value):
    X, y = skewed()
    X[7, 2] = value
    with pytest.raises(ValueError, match="Column 'age' of X is .* in 1 row"):
        clone(model).fit(pd.DataFrame(X, columns=["pay", "size", "age", "rank"]), y)
    with pytest.raises(ValueError, match="Column 2 of X"):
        clone(model).fit(X, y)


@pytest.mark.parametrize("seed", range(6))
def test_the_safeguards_choose_the_first_rule_that_passes_in_few_steps(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(400, 5)) + 0.7 * rng.normal(size=(400, 1))
    y = X[:, :3].sum(axis=1) * (1 + seed % 2 * X[:, 0] / 3) + 3 * rng.lognormal(0, 0.8, 400)
    steps, step = [], DualSolver.weights
    monkeypatch.setattr(DualSolver, "weights", lambda *given: steps.append(1) or step(*given))
    model, searching = DWR().fit(X, y), len(steps)
    again = DWR(**model.bounds_).fit(X, y)
    assert model.adjustments_ and searching <= 2.5 * (len(steps) - searching)
    assert again.objective_ == pytest.approx(model.objective_, rel=1e-6)

    rules = [(0.2, ratio) for ratio in (1.25, 1.1, 1.04, 1.015, 1.005, 1.001)]
    for fraction, ratio in [*rules, *((x, 1.001) for x in (0.35, 0.5, 0.7, 0.85, 1.0))]:
        plain = DWR(imbalance_fraction=fraction, dispersion_ratio=ratio).fit(X, y)
        if abs(plain.predict(X).mean() - y.mean()) <= 0.1 * y.std():
            break
    assert model.bounds_ == pytest.approx(plain.bounds_, rel=1e-5)


def test_a_slack_bound_of_ones_own_on_the_squares_leaves_the_automatic_one():
    data = make_selection_bias(200, 6, random_state=0)
    plain = DWR().fit(data.X, data.y)
    slack = DWR(constraints=lambda W, beta: [cp.sum_squares(W) <= 1000]).fit(data.X, data.y)
    assert slack.bounds_ == pytest.approx(plain.bounds_)
    assert np.mean(slack.weights_**2) == pytest.approx(plain.bounds_["lambda3"])
