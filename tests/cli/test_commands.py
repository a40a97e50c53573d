import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from house_table import assert_refused, fit, houses

import stablecvx
from stablecvx.cli import _fit

TABLE = houses()


def write(table, name="t.csv"):
    table.to_csv(name, index=False)
    return name


def predictions(command, *arguments):
    status, output, error = command("predict", *arguments)
    assert status == 0, error
    return pd.read_csv(io.StringIO(output), dtype={"prediction": str}), error


def test_demo(command):
    status, output, _ = command("demo")
    assert status == 0
    assert output.count("Certified local solution") == 2
    assert all(word in output for word in ("OLS", "Logistic regression", "Stability", "lambda5"))


@pytest.mark.parametrize("standardize", [True, False])
def test_fit_is_the_estimator(command, standardize):
    flags = ["--features", "age", "area", "--lambda3", "1.5"] + ["--no-standardize"] * (
        not standardize
    )
    result = fit(command, write(TABLE), *flags)
    model = stablecvx.DWR(lambda3=1.5, standardize=standardize).fit(
        TABLE[["area", "age"]], TABLE["price"]
    )
    assert list(result["coefficients"]) == ["area", "age"]
    assert [*result["coefficients"].values(), result["intercept"]] == pytest.approx(
        [*model.coef_, model.intercept_], rel=1e-3
    )
    assert result["bounds"] == {
        "lambda1": "inf",
        "lambda2": pytest.approx(model.bounds_["lambda2"]),
        "lambda3": 1.5,
        "lambda4": 0,
    }
    assert result["certificate"]["converged"] and result["duals"]["lambda3"] > 0


def test_a_categorys_own_pairs_are_exempt(command):
    result = fit(command, write(TABLE), "--features", "town")
    assert result["certificate"]["constraints"]["lambda2"]["value"] == 0
    assert len(result["coefficients"]) == 3


def test_identifiers_and_dates_are_left_out_unless_asked_for(command):
    file = write(
        TABLE.assign(house_id=np.arange(80)[::-1], sold=pd.date_range("2020-01-01", periods=80))
    )
    result = fit(command, file)
    assert "house_id" not in result["coefficients"]
    assert "house_id (looks like an identifier), sold (looks like a date)" in result["notes"][0]
    assert "house_id" in fit(command, file, "--features", "area,house_id")["coefficients"]


def test_missing_values_are_counted_and_rows_line_up(command):
    table = TABLE.astype(object)
    table.loc[[2, 5], "age"], table.loc[7, "town"], table.loc[9, "area"] = ["?", "NA"], "", -999
    file, marks = write(table), ["--na", "area=-999"]
    assert_refused(
        command("fit", file, "--target", "price", *marks), "area 1, age 2, town 1", "--missing"
    )
    dropped = fit(
        command, file, *marks, "--missing", "drop", "--weights", "w.csv", "--out", "m.json"
    )
    assert (
        dropped["coefficients"]
        == fit(command, write(TABLE.drop([2, 5, 7, 9]), "u.csv"))["coefficients"]
    )
    for output in pd.read_csv("w.csv"), predictions(command, "m.json", file)[0]:
        assert output["row"].tolist() == list(range(2, 82))
        assert output.index[output.iloc[:, 1].isna()].tolist() == [2, 5, 7, 9]
    filled = TABLE.copy()
    filled.loc[[2, 5], "age"], filled.loc[9, "area"] = (
        TABLE["age"].drop([2, 5]).median(),
        TABLE["area"].drop(9).median(),
    )
    filled.loc[7, "town"] = TABLE["town"].drop(7).mode()[0]
    imputed = fit(command, file, *marks, "--missing", "impute")["coefficients"]
    assert imputed == pytest.approx(fit(command, write(filled, "u.csv"))["coefficients"])


def test_predict_matches_columns_by_name_and_reports_surprises(command):
    result = fit(command, write(TABLE), "--out", "m.json")
    design = pd.get_dummies(TABLE, prefix_sep="=")[list(result["coefficients"])].to_numpy(float)
    expected = design @ list(result["coefficients"].values()) + result["intercept"]
    shuffled = write(TABLE[["town", "age", "area"]].rename(columns=str.upper), "new.csv")
    found = predictions(command, "m.json", shuffled)[0]["prediction"].map(float)
    assert found.tolist() == pytest.approx(expected, rel=1e-12)
    assert np.array_equal(stablecvx.load("m.json").predict(TABLE), found)
    assert (
        "unseen in training ('Oslo')"
        in predictions(command, "m.json", write(TABLE.assign(town="Oslo")))[1]
    )
    assert_refused(
        command("predict", "m.json", write(TABLE.drop(columns="age"))), "no column 'age'"
    )


def test_numeric_categories_match_however_they_are_spelled(command):
    table = TABLE.assign(town=np.arange(80) % 3)
    fit(command, write(table.astype({"town": float})), "--categorical", "town", "--out", "m.json")
    assert predictions(command, "m.json", write(table))[1] == ""


@pytest.mark.parametrize("method", [[], ["--method", "srdo"], ["--tune"]])
@pytest.mark.slow
def test_environments_evaluate_and_report(command, method):
    file = write(TABLE.assign(price=np.where(TABLE["price"] > 2.8e5, "=dear", "@cheap")))
    where = ["--env", "town"]
    outputs = ["--out", "m.json", "--report", "r.html", "--json"]
    status, output, error = command(
        "fit", file, "--target", "price", *where, "--train-env", "köln", "Århus", *outputs, *method
    )
    assert status == 0, error
    result = json.loads(output)
    assert result["method"] == ("srdo" if "srdo" in method else "crlr")
    assert result["n_rows"] == (TABLE["town"] != "Saint Malo").sum()
    scored = json.loads(command("evaluate", "m.json", file, *where, "--json")[1])["by_environment"]
    held_out = result["evaluation"][result["method"]]["by_environment"]
    assert scored["Saint Malo"] == pytest.approx(held_out.pop("Saint Malo"))
    assert not held_out
    assert "unweighted" in Path("r.html").read_text("utf-8")
    assert set(predictions(command, "m.json", file)[0]["prediction"]) == {"'=dear", "'@cheap"}


def test_several_classes(command):
    result = fit(command, write(TABLE), "--out", "m.json", "--weights", "w.csv", target="town")
    assert list(result["coefficients"]) == list(result["certificate"]) == result["classes"]
    probabilities = predictions(command, "m.json", "t.csv")[0].filter(like="probability")
    assert probabilities.sum(axis=1).tolist() == pytest.approx([1] * 80)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--target", "prise"], ["Did you mean 'price'"]),
        (["--lambda2", "-1"], ["lambda2", "[0, inf]"]),
        (["--lambda2", "many"], ["--lambda2"]),
        (["--lambda5", "0"], ["--lambda5 does not apply to dwr"]),
        (["--tune", "--scheme", "joint"], ["does not apply"]),
        (["--lambda2", "0", "--lambda3", "1.01"], ["No weights were found", "Try"]),
        (["--solver", "simplex"], ["Unknown solver"]),
        (["--threshold", "0"], ["one class"]),
        (["--env", "town", "--train-env", "Oslo"], ["'Oslo'", "Köln"]),
        (["--method", "srdo", "--no-standardize"], ["--no-standardize does not apply"]),
        (["--categorical", "price"], ["--method crlr"]),
        (["--keep-na", "twon"], ["no column 'twon'"]),
        (["--env", "town", "--env-width", "5"], ["--env-width", "'town'"]),
        (["--weights", ""], ["--weights is empty"]),
        (["--weights", "t.csv"], ["also an input"]),
        (["--report", "nowhere/r.html"], ["folder does not exist"]),
    ],
)
def test_a_failure_is_one_line_and_changes_nothing(command, flags, words):
    Path("m.json").write_text("precious")
    assert_refused(
        command("fit", write(TABLE), "--target", "price", "--out", "m.json", *flags), *words
    )
    assert Path("m.json").read_text() == "precious"
    assert {file.name for file in Path().iterdir()} == {"m.json", "t.csv"}


def test_a_late_failure_changes_nothing(command, monkeypatch):
    monkeypatch.setattr(_fit, "render", lambda *_: "\ud800")  # cannot be encoded
    Path("m.json").write_text("precious")
    assert_refused(
        command("fit", write(TABLE), "--target", "price", "--out", "m.json", "--report", "r.html")
    )
    assert Path("m.json").read_text() == "precious"
    assert {file.name for file in Path().iterdir()} == {"m.json", "t.csv"}
