import pandas as pd
import pytest
from oracles import assert_solved
from sklearn.preprocessing import scale

from stablecvx import CRLR, DWR, WeightWarning
from stablecvx.datasets import load_office_caltech


@pytest.mark.parametrize(
    ("file", "separator", "target", "unused"),
    [
        ("kc_house/kc_house_data.csv", ",", "price", ["id", "date", "zipcode"]),
        ("wine_quality/winequality-red.csv", ";", "quality", []),
        ("wine_quality/winequality-white.csv", ";", "quality", []),
        ("bike_sharing/hour.csv", ",", "cnt", ["instant", "dteday", "casual", "registered"]),
    ],
)
def test_dwr(public_data, file, separator, target, unused):
    table = pd.read_csv(public_data / file, sep=separator)
    X, y = scale(table.drop(columns=[target, *unused])), table[target].to_numpy(float)
    assert_solved(DWR().fit(X, y), X, y)


@pytest.mark.parametrize("standardize", [False, True])
def test_dwr_says_that_it_drops_the_best_or_the_worst_wines(public_data, standardize):
    table = pd.read_csv(public_data / "wine_quality/winequality-red.csv", sep=";")
    with pytest.warns(WeightWarning, match="spread of y.* against 3 to 8"):
        DWR(standardize=standardize).fit(table.drop(columns="quality"), table["quality"])


def test_crlr_on_cleveland(public_data):
    file = public_data / "heart_disease/processed.cleveland.data"
    table = pd.read_csv(file, header=None, na_values="?").dropna()
    X, y = scale(table.iloc[:, :-1]), table[13].to_numpy() > 0
    assert_solved(CRLR().fit(X, y), X, y)


@pytest.mark.slow
def test_crlr_on_all_of_adult_with_every_category(public_data):
    table = pd.read_csv(public_data / "adult/adult.data", header=None, skipinitialspace=True)
    X = scale(pd.get_dummies(table.iloc[:, :-1]).to_numpy(float))
    y = table[14].to_numpy() == ">50K"
    assert_solved(CRLR().fit(X, y), X, y)


@pytest.mark.slow
def test_crlr_on_ten_classes_of_images_with_more_features_than_rows(public_data):
    data = load_office_caltech(public_data)
    X, y = (part[data.environment == "dslr"].to_numpy() for part in (data.X, data.y))
    model = CRLR(binarize=0).fit(X, y)
    assert [certificate.converged for certificate in model.certificate_] == [True] * 10
    assert model.score(X, y) > 0.95
