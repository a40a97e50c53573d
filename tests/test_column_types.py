"""However a column is stored, every entry point gives the result of the plain pandas table."""

import datetime
from decimal import Decimal
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from storage import FOR_COLUMNS, LIBRARIES, stored_column, stored_frame

import stablecvx
from stablecvx import (
    CRLR,
    DWR,
    DWRCV,
    SRDO,
    ConfounderBalancer,
    Decorrelator,
    Reweighted,
    StableSelector,
    TableModel,
    bootstrap,
    evaluate,
)
from stablecvx.baselines import AuthorsDWR
from stablecvx.diagnostics import correlations
from stablecvx.programs import DWRProgram
from stablecvx.tuning import frontier
from stablecvx.weighting import causal_contributions

N, RANDOM = 90, np.random.default_rng(0)
PLAIN = pd.DataFrame(
    {
        "t": RANDOM.random(N) < 0.35,
        "count": RANDOM.integers(0, 5, N),
        "size": RANDOM.normal(size=N).round(2),
        "price": RANDOM.choice([0.25, 1.5, 2.0], N),
        "town": RANDOM.choice(["Rome", "Oslo", "Bern"], N),
        "shop": RANDOM.choice(["west", "east"], N),
        "code": pd.Categorical(RANDOM.choice([30, 10, 20], N)),
    }
)
NUMBERS = ["t", "count", "size", "price"]
X = PLAIN[NUMBERS]
Y = (X.to_numpy(float) @ [2, 0.5, 1, -1] + RANDOM.normal(size=N)).round(2)
THIRDS = np.digitize(Y, np.quantile(Y, [1 / 3, 2 / 3]))
WORDS = np.array(["low", "mid", "high"])[THIRDS]
COUNTS = RANDOM.integers(1, 4, N)
TABLES = PLAIN, PLAIN.assign(y=Y)

DECIMAL, WHOLE_DECIMAL = pa.decimal128(9, 2), pa.decimal128(9, 0)
TEXT_LEVELS = pa.dictionary(pa.int32(), pa.string())
INTEGER_LEVELS = pa.dictionary(pa.int32(), pa.int64())
DTYPES = {
    "t": pa.bool_(),
    "count": pa.int64(),
    "size": pa.float64(),
    "price": DECIMAL,
    "town": TEXT_LEVELS,
    "shop": pa.string(),
    "code": INTEGER_LEVELS,
    "y": DECIMAL,
}
AMOUNTS = [(Y, pa.float64()), (Y, DECIMAL)]
LABELS = [
    *((THIRDS, dtype) for dtype in (pa.int64(), pa.uint8(), WHOLE_DECIMAL, INTEGER_LEVELS)),
    *((WORDS, dtype) for dtype in (pa.string(), pa.large_string(), TEXT_LEVELS)),
    (THIRDS == 1, pa.bool_()),
]

in_every_library = pytest.mark.parametrize("library", LIBRARIES)
with_every_column = pytest.mark.parametrize("library", FOR_COLUMNS)


def same(found, expected):
    """Results are lists of arrays, labels and numbers."""
    for one, other in zip(found, expected, strict=True):
        if np.asarray(other).dtype.kind == "f":
            np.testing.assert_allclose(np.asarray(one, float), other, rtol=1e-7, atol=1e-9)
        else:
            assert np.asarray(one).tolist() == np.asarray(other).tolist()


class Uniform:
    def fit(self, X, sample_weight=None):
        self.weights_ = np.ones(N) if sample_weight is None else np.asarray(sample_weight, float)


# The bounds are loose, since the fits need only be quick and depend on every value.
def regressor():
    return DWR(lambda2=np.inf, lambda3=np.inf, scheme="two_stage")


def classifier():
    return CRLR(lambda1=np.inf, lambda2=np.inf, lambda3=4.0, scheme="two_stage")


def search():
    return DWRCV(schemes=["two_stage"], lambda2=np.inf, n_splits=2)


def selector():
    return StableSelector(Uniform())


def of_features(X):
    model, chosen = regressor().fit(X, Y), selector().fit(X, Y)
    yield from (model.coef_, model.feature_names_in_, model.predict(X), model.score(X, Y))
    yield from (chosen.ties_["before"], chosen.ties_.index, chosen.transform(X))
    yield classifier().fit(X, THIRDS == 1).predict_proba(X)
    yield from (search().fit(X, Y).predict(X), Decorrelator().fit(X).weights_)
    yield AuthorsDWR(steps=2).fit(X, Y).predict(X)
    paired = Reweighted(SRDO(columns=["size"], n_resamples=1, random_state=0), LinearRegression())
    yield from (paired.fit(X, Y).coef_, paired.predict(X), paired.weighter_.predict_weights(X))
    intervals = bootstrap(LinearRegression(), X, Y, n_resamples=2, random_state=0)
    yield from (intervals, intervals.index, evaluate(model, X, Y, THIRDS).average)
    yield from (correlations(X), correlations(X).columns, stablecvx.one_hot_mask(X))
    yield from (frontier(DWR(), X, [1.0]), DWRProgram(X, Y).X)


def of_tables(table, with_target):
    balancer = ConfounderBalancer("t").fit(table)
    yield from (balancer.effect_interval(Y), balancer.balance_.index)
    effects = causal_contributions(table, Y, COUNTS)
    yield from (effects, effects.index)
    model = TableModel.fit(with_target, "y", lambda2=np.inf, scheme="two_stage")
    yield from (model.coefficients, list(model.details["coefficients"]), model.predict(table))


def of_amounts(y):
    model = regressor().fit(X, y)
    yield from (model.coef_, model.score(X, y), evaluate(model, X, y, THIRDS).average)
    yield from (selector().fit(X, y).ties_["before"], search().fit(X, y).coef_)
    yield ConfounderBalancer("t").fit(X).effect(y)
    yield Reweighted(Uniform(), LinearRegression()).fit(X, y).coef_
    yield bootstrap(LinearRegression(), X, y, n_resamples=2, random_state=0)


def of_labels(y):
    model, chosen = classifier().fit(X, y), selector().fit(X, y)
    yield from (model.coef_, model.predict(X), model.score(X, y))
    yield from (evaluate(model, X, y, THIRDS).average, chosen.task_, chosen.ties_["before"])
    yield Reweighted(Uniform(), LogisticRegression()).fit(X, y).predict(X)


def of_groups(groups):
    scores = evaluate(LinearRegression().fit(X, Y), X, Y, groups).by_environment
    yield from (scores, scores.index)
    yield bootstrap(LinearRegression(), X, Y, groups=groups, n_resamples=2, random_state=0)


def of_weights(weights):
    model = regressor().fit(X, Y, weights)
    yield from (model.coef_, model.score(X, Y, weights), correlations(X, weights))
    yield selector().fit(X, Y, weights).ties_["before"]
    yield ConfounderBalancer("t").fit(X, None, weights).effect(Y)
    yield Reweighted(Uniform(), LinearRegression()).fit(X, Y, weights).coef_


@cache
def plain(results, values=None):
    """The results for the plain features, or for a plain column that is given as a tuple."""
    return list(results(X if values is None else np.array(values)))


@cache
def plain_tables():
    return list(of_tables(*TABLES))


def check_columns(results, library, columns):
    for values, dtype in columns:
        same(results(stored_column(library, values, dtype)), plain(results, tuple(values)))


@in_every_library
def test_features(library):
    same(of_features(stored_frame(library, X, DTYPES)), plain(of_features))


@in_every_library
def test_tables_with_categories(library):
    found = list(of_tables(*(stored_frame(library, frame, DTYPES) for frame in TABLES)))
    same(found, plain_tables())
    levels = ["town=Bern", "town=Oslo", "town=Rome", "shop=west", "code=10", "code=20", "code=30"]
    assert list(found[3]) == found[5] == [*NUMBERS, *levels]


@with_every_column
def test_targets(library):
    check_columns(of_amounts, library, AMOUNTS)
    check_columns(of_labels, library, LABELS)


@with_every_column
def test_groups(library):
    check_columns(of_groups, library, [*LABELS, (THIRDS / 4, DECIMAL)])
    found = search().fit(X, Y, stored_column(library, WORDS, TEXT_LEVELS)).cv_results_
    pd.testing.assert_frame_equal(found, search().fit(X, Y, WORDS).cv_results_)


@with_every_column
def test_sample_weights(library):
    columns = [(COUNTS, pa.int64()), (COUNTS / 4, DECIMAL), (COUNTS > 1, pa.bool_())]
    check_columns(of_weights, library, columns)


@pytest.mark.parametrize("library", ["Arrow", "lazy polars", "stored index"])
def test_a_frame_of_one_column_is_that_column(library):
    for results, values in (of_amounts, Y), (of_groups, THIRDS), (of_weights, COUNTS):
        frame = stored_frame(library, pd.DataFrame({"v": values}), {"v": pa.array(values).type})
        same(results(frame), plain(results, tuple(values)))


def test_arrays_of_every_library_are_columns():
    cells = [Decimal(int(count)) for count in COUNTS]
    for weights in cells, np.array(cells), pa.array(cells), pd.array(COUNTS), pd.Index(cells):
        same(of_weights(weights), plain(of_weights, tuple(COUNTS)))


@with_every_column
def test_a_table_model_reads_each_kind_of_target(library):
    quick = {"lambda2": np.inf, "scheme": "two_stage"}
    for values, dtype, method in [
        (THIRDS, WHOLE_DECIMAL, "dwr"),
        (THIRDS, INTEGER_LEVELS, "crlr"),
        (THIRDS == 1, pa.bool_(), "crlr"),
        (WORDS, TEXT_LEVELS, "crlr"),
    ]:
        name = "code" if dtype == INTEGER_LEVELS else "y"
        table = X[["size"]].assign(**{name: with_gaps(values)})
        stored = stored_frame(library, table, DTYPES | {name: dtype})
        with pytest.warns(UserWarning):
            found = TableModel.fit(stored, name, missing="drop", **quick)
            expected = TableModel.fit(table.dropna().infer_objects(), name, method=method, **quick)
        assert found.details["method"] == method
        same([found.coefficients, found.classes], [expected.coefficients, expected.classes])


def with_gaps(values):
    return pd.Series(values).astype(object).mask(np.isin(range(N), (2, 40)))


@in_every_library
def test_a_gap_in_a_feature_is_a_gap(library):
    for name in PLAIN:
        table = PLAIN.assign(y=Y, **{name: with_gaps(PLAIN[name])})
        stored = stored_frame(library, table, DTYPES)
        with pytest.raises(ValueError, match=f"'{name}'.* is missing.* in 2 row"):
            ConfounderBalancer("t").fit(stored)
        with pytest.raises(ValueError, match=rf"missing values \({name} 2\)"):
            TableModel.fit(stored, "y")
        for model in (DWR(), StableSelector()) if name in NUMBERS else ():
            with pytest.raises(ValueError, match=f"'{name}' of X is missing.* in 2 row"):
                model.fit(stored_frame(library, table[NUMBERS], DTYPES), Y)


@with_every_column
def test_a_gap_in_a_target_a_group_or_a_weight_is_a_gap(library):
    fitted, balancer = LinearRegression().fit(X, Y), ConfounderBalancer("t").fit(X)
    for values, dtype in AMOUNTS + LABELS:
        column = stored_column(library, with_gaps(values), dtype)
        for model in (DWR(), CRLR(), StableSelector()):
            with pytest.raises(ValueError, match="y is missing.* in 2 row"):
                model.fit(X, column)
        with pytest.raises(ValueError, match="y is missing in 2 row"):
            balancer.effect(column)
        with pytest.raises(ValueError, match="2 missing label"):
            evaluate(fitted, X, Y, column)
        with pytest.raises(ValueError, match="one for every row"):
            DWRCV().fit(X, Y, column)
    for dtype in (pa.int64(), DECIMAL):
        with pytest.raises(ValueError, match="sample_weight.* missing in 2 row"):
            DWR().fit(X, Y, stored_column(library, with_gaps(COUNTS), dtype))


@pytest.mark.parametrize("library", ["objects", "Arrow-backed", "Arrow", "polars"])
@pytest.mark.parametrize(
    ("cells", "dtype", "cause"),
    [
        ([datetime.date(2020, 1, 1 + k) for k in THIRDS], pa.date32(), "dates or times"),
        ([datetime.timedelta(int(k)) for k in THIRDS], pa.duration("us"), "dates or times"),
        ([[k, 1] for k in THIRDS], pa.list_(pa.int64()), "lists or records"),
    ],
)
def test_dates_and_lists_are_neither_numbers_nor_levels(library, cells, dtype, cause):
    table = stored_frame(library, X.assign(odd=cells), DTYPES | {"odd": dtype})
    for model in (DWR(), StableSelector(), ConfounderBalancer("t")):
        with pytest.raises(ValueError, match=f"'odd' holds {cause}"):
            model.fit(table, Y)


@pytest.mark.parametrize(
    ("values", "cause"), [(WORDS, "text"), (pd.date_range("2020", periods=N), "dates or times")]
)
def test_a_target_or_a_weight_that_is_no_number_is_named(values, cause):
    with pytest.raises(ValueError, match=f"^y .*holds {cause}"):
        DWR().fit(X, values)
    with pytest.raises(ValueError, match=f"^sample_weight .*holds {cause}"):
        DWR().fit(X, Y, values)


def test_a_category_is_one_whatever_its_levels_look_like():
    digits = PLAIN[["t", "size"]].assign(code=PLAIN["code"].astype(str).astype("category"))
    names = list(TableModel.fit(digits.assign(y=Y), "y").details["coefficients"])
    assert names[1:] == list(ConfounderBalancer("t").fit(digits).balance_.index)
    assert names[2:] == ["code=10", "code=20", "code=30"]
    assert selector().fit(X, pd.Categorical(THIRDS / 2)).task_ == "classification"
    with pytest.warns(UserWarning, match="'code' is a category, but its 3 levels are fitted as"):
        regressor().fit(PLAIN[["size", "code"]], Y)


def test_large_integers_stay_apart_beside_a_gap():
    table = X.assign(y=Y, ward=pd.array([None, *(2**60 + THIRDS[1:])], "Int64"))
    with pytest.warns(UserWarning):
        model = TableModel.fit(pa.Table.from_pandas(table), "y", env="ward", missing="drop")
    assert len(model.details["evaluation"]["dwr"]["by_environment"]) == 3


@pytest.mark.parametrize("index", [pd.RangeIndex(0, 3 * N, 3), pd.Index(np.arange(N) * 37 % 101)])
def test_the_index_in_a_parquet_file_is_a_feature_only_if_it_is_asked_for(command, index):
    X.assign(y=Y).set_axis(index.rename("visit")).to_parquet("t.parquet")
    fit = "fit", "t.parquet", "--target", "y", "--out", "m.json"
    assert "visit (a stored index)" in command(*fit)[2]
    assert list(stablecvx.load("m.json").details["coefficients"]) == NUMBERS
    assert command(*fit, "--features", "visit", "size")[0] == 0
    assert list(stablecvx.load("m.json").details["coefficients"]) == ["visit", "size"]
