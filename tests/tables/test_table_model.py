import numpy as np
import pandas as pd
import pytest
from house_table import fit, houses
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from stablecvx import DWR, TableModel, evaluate, load, one_hot_mask, save

TABLE = houses()


def test_it_is_the_estimator_on_pandas_own_encoding():
    frame = TABLE.astype({"age": "Float64", "town": "category"}).set_axis(["same"] * 80)
    frame.iloc[3, 1], frame.iloc[5, 2] = pd.NA, np.nan
    with pytest.warns(UserWarning, match="imputed in 2 rows"):
        model = TableModel.fit(frame, "price", missing="impute", lambda3=1.5)
    filled = frame.fillna({"age": frame["age"].median(), "town": frame["town"].mode()[0]})
    X = pd.get_dummies(filled.drop(columns="price")).astype(float)
    plain = DWR(lambda3=1.5, standardize=True, balance_mask=one_hot_mask(X)).fit(X, frame["price"])
    assert model.predict(frame) == pytest.approx(plain.predict(X))
    assert model.weights["weight"].tolist() == pytest.approx(plain.weights_, abs=1e-5)
    assert model.weights.index.equals(frame.index) and model.estimator.certificate_.converged


def test_the_command_is_the_same_fit(command):
    TABLE.to_csv("t.csv", index=False)
    printed = fit(command, "t.csv", "--env", "town", "--train-env", "Köln", "--threshold", "280000")
    model = TableModel.fit(TABLE, "price", env="town", train_env="Köln", threshold=2.8e5)
    assert model.details == printed
    save(model, "m.json")
    found = evaluate(load("m.json"), TABLE, TABLE["price"], TABLE["town"]).by_environment
    assert found.loc["Århus"].to_dict() == pytest.approx(
        printed["evaluation"]["crlr"]["by_environment"]["Århus"]
    )


def test_numbered_categories_and_totals():
    frame = TABLE.assign(town=pd.Categorical(np.arange(80) % 3))
    assert "town=2" in TableModel.fit(frame, "price").details["coefficients"]
    assert TableModel.fit(frame, "town").classes == ["0", "1", "2"]
    frame = pd.concat([TABLE, TABLE.sum(numeric_only=True).to_frame("Total").T])
    with pytest.warns(UserWarning, match="row 80 of the frame.* keep_totals=True"):
        model = TableModel.fit(frame, "price")
    assert model.weights["weight"].isna().tolist() == [False] * 80 + [True]


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (TABLE.assign(age=[None, 1.0] * 40), {}, "Choose missing='drop' or missing='impute'"),
        (TABLE, {"missing": "mean"}, "drop, impute"),
        (TABLE, {"lambda5": 0}, "^lambda5 does not apply to dwr"),
        (TABLE.set_axis(["a", "a", "b", "price"], axis=1), {}, "two columns called 'a'"),
        (TABLE.to_numpy(), {}, "DataFrame"),
        (TABLE[:0], {}, "no values"),
    ],
)
def test_errors_speak_python(frame, options, message):
    with pytest.raises(ValueError, match=message):
        TableModel.fit(frame, "price", **options)


def test_srdo_with_three_classes_is_multinomial():
    model = TableModel.fit(TABLE, "town", method="srdo")
    X = TABLE.drop(columns="town")
    scores = (X - X.mean()) / X.std(ddof=0)
    plain = LogisticRegression().fit(scores, TABLE["town"], model.weights["weight"])
    assert model.predict_proba(TABLE) == pytest.approx(softmax(plain.decision_function(scores), 1))
    assert model.estimator.predict_proba(X) == pytest.approx(model.predict_proba(TABLE))
