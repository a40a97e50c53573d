import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import uncentred
from tables import houses

import stablecvx
from stablecvx import load, save

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize(
    "model",
    [
        stablecvx.DWR(standardize=True, balance_mask=~np.eye(3, dtype=bool), n_restarts=1),
        stablecvx.CRLR(),
        stablecvx.PenalizedDWR(),
        stablecvx.CRLRCV(n_splits=2),
    ],
    ids=lambda model: type(model).__name__,
)
def test_round_trip(model, command):
    X, y = uncentred("dwr")
    X = pd.DataFrame(X, columns=list("abc"))
    y = (
        y
        if "DWR" in type(model).__name__
        else np.array(["low", "mid", "top"])[np.digitize(y, [0, 1.5])]
    )
    save(model.set_params(solver="DUAL").fit(X, y), "m.json")
    loaded = load("m.json")
    method = "predict_proba" if hasattr(model, "classes_") else "predict"
    assert np.array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    assert (repr(loaded), str(loaded.summary())) == (repr(model), str(model.summary()))
    assert loaded.certificate_ == model.certificate_
    X.to_csv("t.csv", index=False)
    assert command("predict", "m.json", "t.csv")[1].splitlines()[1].split(",")[1] == str(
        model.predict(X)[0]
    )


def test_code_is_not_saved(tmp_path):
    model = stablecvx.DWR(constraints=lambda W, beta: [W <= 3]).fit(*uncentred("dwr"))
    with pytest.warns(UserWarning, match="constraints function is not saved"):
        save(model, tmp_path / "m.json")
    assert load(tmp_path / "m.json").constraints is None


def test_version_1_files_still_open():
    table = houses().head(2)
    expected = json.loads((FIXTURES / "predictions-v1.json").read_text())
    assert load(FIXTURES / "table-model-v1.json").predict(table).tolist() == pytest.approx(
        expected["table"], rel=1e-14
    )
    estimator = load(FIXTURES / "estimator-v1.json")
    assert estimator.predict_proba(table[["area", "age"]])[:, 1].tolist() == pytest.approx(
        expected["estimator"], rel=1e-12
    )
    assert "Certified" in str(estimator.summary())
    assert len(estimator.history_) == estimator.n_iter_
    assert (estimator.program, estimator.imbalance_fraction) == (None, 0.05)


def test_version_2_files_still_open():
    model = load(FIXTURES / "estimator-v2.json")
    assert model.imbalance_fraction == 0.5 and model.certificate_.gap < 1e-8
    assert model.duals_["cap"].shape == model.weights_.shape
    X, y = uncentred("dwr")
    errors = y - model.predict(X)
    assert model.weights_ @ np.maximum(0.8 * errors, -0.2 * errors) == pytest.approx(
        model.objective_
    )


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-50], "not JSON"),
        (lambda text: "[]", "not a stablecvx model"),
        (lambda text: "[" * 100_000, "not JSON"),
        (lambda text: text.replace('"version": 1', '"version": 3'), "later stablecvx"),
        (lambda text: text.replace("0.", "1.", 5), "damaged"),
        (lambda text: text.replace('"model"', '"other"'), "damaged"),
    ],
)
def test_damaged_and_later_files(tmp_path, damage, message):
    (tmp_path / "m.json").write_text(damage((FIXTURES / "table-model-v1.json").read_text()))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "m.json")
