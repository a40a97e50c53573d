"""A row whose sample weight is 0 is absent: the fit is that of the table without it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression

from stablecvx import (
    CRLR,
    DWR,
    DWRCV,
    SRDO,
    ConfounderBalancer,
    Decorrelator,
    GlobalBalancer,
    Reweighted,
    StableSelector,
)

RANDOM = np.random.default_rng(0)
TOWN = RANDOM.choice(["Bern", "Oslo", "Rome"], 240)
PRESENT = TOWN != "Bern"
WEIGHTS = PRESENT * RANDOM.integers(1, 3, 240)
X = pd.DataFrame(RANDOM.normal(size=(240, 3)).round(1), columns=[*"abc"]).assign(bern=~PRESENT)
Y = X["a"] - X["b"] * X["c"] + RANDOM.normal(size=240)
#: The absent rows hold a class of their own, and gaps.
LABELS = pd.Series(np.where(PRESENT, Y > 0, 2), dtype="Int64").mask(~PRESENT & (Y > 1))
X, Y = X.assign(a=X["a"].mask(~PRESENT & (Y > 0))), Y.mask(~PRESENT & (Y < 0))


@pytest.mark.parametrize("estimand", ["ATT", "ATE", "overlap"])
@pytest.mark.parametrize("weight_type", ["sampling", "counts"])
def test_an_effect_has_no_level_arm_or_gap_that_only_absent_rows_have(estimand, weight_type):
    arm = np.where(PRESENT, np.where(np.arange(240) % 3, "control", "drug"), "withdrawn")
    table = X.assign(arm=arm, town=pd.Categorical(TOWN))
    model = ConfounderBalancer("arm", estimand=estimand, weight_type=weight_type)
    found = clone(model).fit(table, sample_weight=WEIGHTS)
    expected = model.fit(table[PRESENT], sample_weight=WEIGHTS[PRESENT])
    assert found.effect_interval(Y) == pytest.approx(expected.effect_interval(Y[PRESENT]))
    pd.testing.assert_frame_equal(found.balance_, expected.balance_)
    assert found.weights_[PRESENT] == pytest.approx(expected.weights_)
    assert not found.weights_[~PRESENT].any()
    assert found.treated_.tolist() == (arm == "drug").tolist()


@pytest.mark.parametrize(
    ("model", "y", "result"),
    [
        (DWR(), Y, lambda model: model.coef_),
        (CRLR(), LABELS, lambda model: model.coef_),
        (DWRCV(schemes=["two_stage"], n_splits=2), Y, lambda model: model.cv_results_["score"]),
        (GlobalBalancer(), Y, lambda model: model.weights_[model.weights_ > 0]),
        (SRDO(task="classification", random_state=0), LABELS, lambda x: x.weights_[x.weights_ > 0]),
        (StableSelector(), Y, lambda model: model.ties_.astype(float)),
        (StableSelector(), LABELS, lambda model: model.ties_.astype(float)),
        (Reweighted(Decorrelator(), LogisticRegression()), LABELS, lambda model: model.coef_),
    ],
    ids=lambda value: type(value).__name__,
)
def test_an_estimator_ignores_all_that_absent_rows_hold(model, y, result):
    found = clone(model).fit(X, y, sample_weight=WEIGHTS)
    expected = clone(model).fit(X[PRESENT], y[PRESENT], sample_weight=WEIGHTS[PRESENT])
    np.testing.assert_allclose(result(found), result(expected), atol=1e-8)


def test_a_search_has_no_environment_that_only_absent_rows_have():
    groups, search = pd.Series(TOWN).mask(X["a"].isna()), DWRCV(schemes=["two_stage"])
    found = clone(search).fit(X, Y, groups, WEIGHTS)
    expected = search.fit(X[PRESENT], Y[PRESENT], groups[PRESENT], WEIGHTS[PRESENT])
    pd.testing.assert_frame_equal(found.cv_results_, expected.cv_results_)
