import hashlib
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from house_table import houses
from oracles import uncentred
from sklearn.linear_model import LogisticRegression, PoissonRegressor, Ridge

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
    assert (estimator.program, estimator.imbalance_fraction) == (None, "auto")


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
        (lambda text: text.replace('"version": 1', '"version": 6'), "later stablecvx"),
        (lambda text: text.replace("0.", "1.", 5), "damaged"),
        (lambda text: text.replace('"model"', '"other"'), "damaged"),
    ],
)
def test_damaged_and_later_files(tmp_path, damage, message):
    (tmp_path / "m.json").write_text(damage((FIXTURES / "table-model-v1.json").read_text()))
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "m.json")


@pytest.mark.parametrize(
    ("weighter", "estimator", "target"),
    [
        (stablecvx.Decorrelator(standardize=True), Ridge(alpha=3.0), "price"),
        (stablecvx.SRDO(random_state=0), LogisticRegression(max_iter=5000), "town"),
    ],
)
def test_reweighted_round_trip(weighter, estimator, target, command):
    X = houses()[["area", "age"]]
    save(model := stablecvx.Reweighted(weighter, estimator).fit(X, houses()[target]), "m.json")
    loaded, method = load("m.json"), "predict_proba" if target == "town" else "predict"
    assert np.array_equal(getattr(loaded, method)(X), getattr(model, method)(X))
    assert repr(loaded) == repr(model) and np.array_equal(loaded.weights_, model.weights_)
    X.to_csv("t.csv", index=False)
    last = float(command("predict", "m.json", "t.csv")[1].split(",")[-1])
    assert last == pytest.approx(getattr(model, method)(X).flat[-1])


def test_reweighted_around_anything_else_is_refused(tmp_path):
    X, y = uncentred("dwr")
    model = stablecvx.Reweighted(stablecvx.Decorrelator(), PoissonRegressor()).fit(X, np.abs(y))
    with pytest.raises(ValueError, match="around a PoissonRegressor"):
        save(model, tmp_path / "m.json")


def test_version_3_files_still_open():
    table, model = houses(), load(FIXTURES / "reweighted-v3.json")
    X = table[["area", "age"]]
    expected = Ridge(alpha=3.0).fit(X, table["price"], model.weights_).predict(X)
    assert model.predict(X) == pytest.approx(expected)
    assert model.weighter_.certificate_.converged and model.estimator.alpha == 3
    model = load(FIXTURES / "table-model-v3.json")
    found = model.predict(pd.DataFrame({"area": 0, "age": 0, "town": ["NA", "na"]}))
    assert found == pytest.approx(model.intercepts + model.coefficients[0, [3, 4]])


def test_version_4_files_still_open():
    model = load(FIXTURES / "table-model-v4.json")
    rows = pd.DataFrame({"area": [600, 2300], "age": 20, "town": houses()["town"].iloc[0]})
    assert model.predict(rows).tolist() == ["0", "1"]  # its target was digits as text


def test_version_5_files_still_open():
    table, model = houses(), load(FIXTURES / "table-model-v5.json")
    is_dear = table["price"] > 2.8e5
    assert np.mean(model.predict(table) == is_dear) > 0.85
    area = model.summary().coefficients.loc["area"]
    assert 0 < area["low"] < area["coefficient"] < area["high"]
    search = load(FIXTURES / "search-v5.json")
    assert (search.l1_fractions, search.best_estimator_.l1_fraction) == ((0.5,), 0.4)
    assert search.score(table[["area", "age"]], is_dear) > 0.85


@pytest.mark.parametrize(
    ("file", "names"),
    [
        ("table-model-v1.json", ["target", "coefficients", "classes", "encoder", "na", "details"]),
        ("estimator-v1.json", ["coef_", "intercept_", "classes_"]),
    ],
)
def test_null_fields_are_named(file, names, tmp_path):
    for name in names:
        document = json.loads((FIXTURES / file).read_text())
        body = document["model"]
        items = (body.get("fields") or body["fitted"])["items"]
        next(item for item in items if item[0] == name)[1] = None
        document["sha256"] = hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()
        (tmp_path / "m.json").write_text(json.dumps(document))
        with pytest.raises(ValueError, match=f"m.json is damaged: its {name} is null"):
            load(tmp_path / "m.json")
