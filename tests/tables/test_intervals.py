"""Intervals, restarts and exempt pairs for a table; and the report's paired interval."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from house_table import assert_refused, fit, houses
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression

from stablecvx import DWR, TableModel, bootstrap, load, report
from stablecvx.evaluation import paired_change

UNWEIGHTED = {"lambda2": np.inf, "scheme": "two_stage"}


def test_the_command_gives_its_intervals_in_every_output(command):
    houses().to_csv("t.csv", index=False)
    flags = "--bootstrap", 8, "--out", "m.json", "--report", "r.html"
    found = fit(command, "t.csv", *flags)
    assert list(found["intervals"]) == list(found["coefficients"])
    low, high = found["intervals"]["area"].values()
    assert 150 < low < found["coefficients"]["area"] < high < 250
    printed = command("fit", "t.csv", "--target", "price", "--bootstrap", 8)[1]
    for text in (printed, Path("r.html").read_text("utf-8"), str(load("m.json").summary())):
        assert f"{low:.5g}" in text and f"{high:.5g}" in text
    assert fit(command, "t.csv")["intervals"] is None
    assert_refused(command("fit", "t.csv", "--target", "town", "--bootstrap", 8), "two classes")
    assert_refused(command("fit", "t.csv", "--target", "price", "--bootstrap", 1), "--bootstrap")
    flags = "--target", "price", "--restarts", 2, "--tune"
    assert_refused(command("fit", "t.csv", *flags), "--restarts does not apply")


def test_without_weights_the_intervals_are_those_of_least_squares():
    table = houses(300).drop(columns="town")
    found = TableModel.fit(table, "price", bootstrap=150, **UNWEIGHTED).details["intervals"]
    design = np.column_stack([table[["area", "age"]], np.ones(300)])
    squares = np.linalg.lstsq(design, table["price"])[1] / 297
    errors = np.sqrt(squares * np.linalg.inv(design.T @ design).diagonal())
    widths = [ends["high"] - ends["low"] for ends in found.values()]
    assert widths == pytest.approx(2 * 1.96 * errors[:2], rel=0.25)


def test_bootstrap_takes_a_table_model_and_the_rows_that_it_trained_on():
    table = houses().assign(dear=lambda x: np.where(x["price"] > 2.8e5, "yes", "no"))
    table.loc[3, "age"], table["half"] = np.nan, np.arange(80) < 60
    options = {"missing": "drop", "env": "half", "train_env": "True", "exclude": "price"}
    with pytest.warns(UserWarning):
        model = TableModel.fit(table, "dear", bootstrap=5, **options)
    for y in (None, table["dear"]):
        found = bootstrap(model, table, y, n_resamples=5, random_state=0)
        assert found["estimate"].tolist() == [*model.coefficients[0], *model.intercepts]
        assert found["lower"].tolist() == model.summary().coefficients["low"].tolist()
    shuffled = table.sample(frac=1, random_state=0).reset_index(drop=True)
    found = bootstrap(model, shuffled, n_resamples=2, groups=np.arange(80) // 2)["estimate"]
    assert found.iloc[:-1].tolist() == pytest.approx(model.coefficients[0], rel=1e-3)


def test_a_category_of_one_row_is_not_called_significant():
    table = houses()
    table.loc[0, "town"] = "Oslo"
    ends = TableModel.fit(table, "price", bootstrap=30).details["intervals"]["town=Oslo"]
    assert ends["low"] <= 0 <= ends["high"]


def test_an_exempt_pair_is_not_balanced_and_restarts_are_made(command):
    table = houses().assign(square=lambda x: x["area"] ** 2)
    model = TableModel.fit(table, "price", exempt=[("AREA", "square"), ("town", "age")], restarts=2)
    names = model.summary().coefficients.index[:-1]
    mask = pd.DataFrame(model.estimator.balance_mask, names, names)
    assert not (mask["area"]["square"] or mask["square"]["area"] or mask["age"]["town=Köln"])
    assert mask["area"]["age"] and mask["square"]["town=Köln"]
    assert len(model.estimator.restarts_) == 3
    table.to_csv("t.csv", index=False)
    flags = "--exempt", "area", "square", "--exempt", "town", "age", "--restarts", 2
    assert fit(command, "t.csv", *flags)["objective"] == pytest.approx(model.details["objective"])
    for pair in (("area", "price"), ("area", "area"), ("area",), "area"):
        with pytest.raises(ValueError, match="exempt"):
            TableModel.fit(table, "price", exempt=pair)


def test_the_paired_interval_covers_the_true_change():
    """Constant predictions of 0.3 and 0.5 for noise of deviation 1 and 2 have known RMSEs."""
    random, environments = np.random.default_rng(0), np.repeat([1, 2], 60)
    X = np.zeros((120, 1))
    models = [DummyRegressor(strategy="constant", constant=c).fit(X, X) for c in (0.3, 0.5)]
    truth = np.hypot([1, 2], 0.3).sum() / np.hypot([1, 2], 0.5).sum() - 1
    found = [
        paired_change(*models, X, random.normal(0, environments), environments) for _ in range(200)
    ]
    assert 0.9 <= np.mean([low < truth < high for _, low, high in found]) <= 0.99


def test_the_report_says_yes_only_if_its_interval_excludes_zero(tmp_path):
    random = np.random.default_rng(0)
    X = random.normal(size=(100, 2)) + random.normal(size=(100, 1))
    y = X.sum(axis=1) + X[:, 0] ** 2
    model, plain = DWR().fit(X, y), LinearRegression().fit(X, y)
    ours, theirs = model.predict(X), plain.predict(X)

    def verdict(truth):
        report(model, X, y, tmp_path / "r.html", test=(X, truth, np.arange(100) % 2))
        return re.search("help\\?</h2>\n<p.*?>(.*?)\\.", (tmp_path / "r.html").read_text("utf-8"))[
            1
        ]

    assert verdict(ours + 0.1 * random.normal(size=100)) == "Yes"
    assert verdict(theirs + 0.1 * random.normal(size=100)) == "No"
    # The model is right on one row, and on all the others the two are equally wrong.
    lucky = np.where(np.arange(100) == np.abs(ours - theirs).argmax(), ours, (ours + theirs) / 2)
    assert verdict(lucky) == "These rows cannot tell"
