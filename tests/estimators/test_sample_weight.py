"""``sample_weight`` means what repeating a row means, and equal rows are solved once."""

import cvxpy as cp
import numpy as np
import pytest
from oracles import DISPERSION, ESTIMATOR, PROGRAM, TERMS, both, needs, uncentred
from sklearn.base import clone
from sklearn.linear_model import LinearRegression

import stablecvx
from stablecvx import CRLR, CRLRCV, DWR, DWRCV, SRDO, Reweighted
from stablecvx.estimators import Rows
from stablecvx.metrics import effective_sample_size
from stablecvx.programs import DWRProgram
from stablecvx.tuning import to_fractions

pytestmark = pytest.mark.filterwarnings("ignore::stablecvx.WeightWarning")

COUNTS = np.random.default_rng(0).integers(0, 5, 60)
COPIES = np.repeat(np.arange(60), COUNTS)


def apart(W, beta):
    """A fit with any constraints keeps equal rows apart, so it is the printed program itself."""
    return []


def assert_same_fit(counted, repeated, tolerance=1e-3):
    assert counted.bounds_ == pytest.approx(repeated.bounds_, rel=1e-4)
    assert counted.objective_ == pytest.approx(repeated.objective_, rel=1e-4)
    assert counted.coef_ == pytest.approx(repeated.coef_, abs=tolerance)
    totals = np.bincount(COPIES, repeated.weights_, 60)
    assert counted.weights_ == pytest.approx(totals, abs=5 * tolerance * totals.mean())


@both
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"scheme": "two_stage"},
        {"standardize": True},
        {"solver": "CLARABEL"},
        pytest.param({"solver": "OSQP"}, marks=pytest.mark.slow),
        pytest.param({"solver": "ECOS"}, marks=pytest.mark.slow),
        pytest.param({"solver": "IPOPT"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_counted_rows_solve_the_printed_program_on_repeated_rows(kind, options):
    needs(options.get("solver", "DUAL"))
    X, y = uncentred(kind)
    counted = ESTIMATOR[kind](**options).fit(X, y, COUNTS)
    plain = clone(counted).set_params(solver="DUAL", constraints=apart)
    assert_same_fit(counted, plain.fit(X[COPIES], y[COPIES]))
    assert counted.certificate_.converged
    assert not counted.weights_[COUNTS == 0].any()
    for name in plain.bounds_:
        assert counted.duals_[name] == pytest.approx(plain.duals_[name], rel=2e-2)


@both
def test_the_weighted_program_is_the_printed_one_on_the_copies(kind):
    X, y = (part[COUNTS > 0] for part in uncentred(kind))
    counts, rng = COUNTS[COUNTS > 0], np.random.default_rng(1)
    program = PROGRAM[kind](
        X, y, **{"lambda4" if kind == "dwr" else "lambda5": 0.1}, sample_weight=counts
    )
    W, beta = rng.exponential(size=len(y)), rng.standard_normal(3)
    program.W.value, program.beta.value, program.intercept.value = W, beta, 0.3
    copies = (np.repeat(part, counts, axis=0) for part in (X, y, W / counts))
    expected = TERMS[kind](*copies, beta, 0.3)
    found = {name: term.value for name, term in program.terms.items()}
    assert found | {"objective": program.objective.value} == pytest.approx(expected)


@both
def test_fractions_and_their_scale(kind):
    """Halving every count changes only what depends on the number of rows."""
    X, y = uncentred(kind)
    fixed = {} if kind == "dwr" else {"lambda3": 2.0}
    whole, halves = (ESTIMATOR[kind](**fixed).fit(X, y, COUNTS / each) for each in (1, 2))
    assert halves.coef_ == pytest.approx(whole.coef_, abs=1e-4)
    ratio = halves.bounds_[DISPERSION[kind]] / whole.bounds_[DISPERSION[kind]]
    assert ratio == pytest.approx(1 if kind == "dwr" else 2, rel=1e-5)


@both
def test_counts_that_differ_by_orders_of_magnitude(kind):
    X, y = uncentred(kind, 300, 4)
    counts = np.exp(np.random.default_rng(0).uniform(-6, 9, 300))
    model = ESTIMATOR[kind]().fit(X, y, counts)
    assert model.certificate_.converged
    squares = np.sum(model.weights_**2 / counts) / (counts.sum() if kind == "dwr" else 1)
    assert squares == pytest.approx(model.bounds_[DISPERSION[kind]], rel=1e-6)


class Huber(DWRProgram):
    def row_losses(self, eta):
        return cp.huber(self.y - eta, 0.5)


class Entropy(DWRProgram):
    def build_terms(self, W, beta):
        return super().build_terms(W, beta) | {"lambda3": -cp.sum(cp.entr(W)) / self.n}


@pytest.mark.parametrize(
    "options",
    [
        {"program": Huber},
        {"program": Entropy, "lambda3": 0.4},
        {"constraints": lambda W, beta: [W <= 1.6]},
        {"lambda4": 1e-3, "lambda1": 1.5},
    ],
    ids=["loss", "terms", "constraints", "every bound"],
)
def test_variants(options):
    X, y = uncentred("dwr")
    repeated = DWR(**{"constraints": apart, **options}).fit(X[COPIES], y[COPIES])
    assert_same_fit(DWR(**options).fit(X, y, COUNTS), repeated)


def test_a_variant_with_terms_of_its_own_needs_whole_numbers():
    with pytest.raises(ValueError, match="whole numbers"):
        DWR(program=Entropy, lambda3=0.4).fit(*uncentred("dwr"), COUNTS / 2)


@pytest.mark.parametrize(
    "weighter",
    [
        stablecvx.Decorrelator(),
        stablecvx.GlobalBalancer(),
        stablecvx.ConfounderBalancer(1),
        SRDO(random_state=0),
    ],
    ids=repr,
)
def test_weighters(weighter):
    X, y = uncentred("dwr")
    counted, repeated = clone(weighter).fit(X, None, COUNTS), clone(weighter).fit(X[COPIES])
    assert counted.weights_ == pytest.approx(np.bincount(COPIES, repeated.weights_, 60))
    if hasattr(weighter, "effect"):
        assert counted.effect(y) == pytest.approx(repeated.effect(y[COPIES]))
        assert counted.treated_.tolist() == (X[:, 1] > counted.thresholds_[1]).tolist()
    model = Reweighted(weighter, LinearRegression())
    expected = clone(model).fit(X[COPIES], y[COPIES]).coef_
    assert model.fit(X, y, COUNTS).coef_ == pytest.approx(expected)


def test_srdo_decorrelates_the_population_that_fractional_counts_describe():
    rng = np.random.default_rng(0)
    X = rng.standard_normal((4000, 2))
    counts = np.where(X[:, 0] * X[:, 1] > 0, 2.5, 0.5)

    def correlation(weights):
        covariance = np.cov(X.T, aweights=weights)
        return covariance[0, 1] / np.sqrt(covariance[0, 0] * covariance[1, 1])

    weights = SRDO(random_state=0).fit(X, None, counts).weights_
    assert abs(correlation(weights)) < 0.4 * correlation(counts)
    assert weights.sum() == pytest.approx(counts.sum())


@pytest.mark.parametrize(("search", "kind"), [(DWRCV, "dwr"), (CRLRCV, "crlr")])
@pytest.mark.parametrize("grouped", [False, True])
def test_searches_score_the_same_copies(search, kind, grouped):
    (X, y), groups = uncentred(kind), np.arange(60) % 3 if grouped else None
    search = search(imbalance_fractions=(0.5,), n_splits=3)
    counted = clone(search).fit(X, y, groups, COUNTS).cv_results_
    repeated = search.fit(X[COPIES], y[COPIES], groups[COPIES] if grouped else None).cv_results_
    assert counted.filter(like="rmse").to_numpy() == pytest.approx(
        repeated.filter(like="rmse").to_numpy()
    )


def test_summary_fractions_and_model_files_count_the_copies(tmp_path):
    X, y = uncentred("crlr")
    model, repeated = CRLR().fit(X, y, COUNTS), CRLR().fit(X[COPIES], y[COPIES])
    stablecvx.save(model, tmp_path / "model.json")
    assert stablecvx.load(tmp_path / "model.json").summary().facts == repeated.summary().facts
    size = effective_sample_size(repeated.weights_)
    assert effective_sample_size(model.weights_, COUNTS) == pytest.approx(size)
    assert to_fractions(model, X)["ess_fraction"] == pytest.approx(size / COUNTS.sum())
    with pytest.raises(ValueError, match="without sample_weight"):
        stablecvx.report(model, X, y, tmp_path / "report.html")


def test_equal_rows_are_solved_once_and_get_equal_weights():
    data = stablecvx.datasets.make_binary_selection_bias(20_000, 6, random_state=0)
    table = np.column_stack([data.X, data.y])
    distinct, which, counts = np.unique(table, axis=0, return_inverse=True, return_counts=True)
    rows = Rows.of(data.X, data.y, None, "merge")
    assert sorted(zip(map(tuple, np.column_stack([rows.X, rows.y])), rows.counts)) == list(
        zip(map(tuple, distinct), counts)
    )
    model = CRLR().fit(data.X, data.y)
    assert model.weights_ == pytest.approx((np.bincount(which, model.weights_) / counts)[which])
    again = clone(model).set_params(constraints=apart).fit(data.X, data.y)
    assert model.objective_ == pytest.approx(again.objective_, rel=1e-5)
    assert model.set_params(warm_start=True, **model.bounds_).fit(data.X, data.y).n_iter_ == 1


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (np.ones(59), r"shape \(60,\)"),
        (-COUNTS, "not negative"),
        (np.where(COUNTS, 1, np.nan), "finite"),
        (0 * COUNTS, "zero"),
        (np.arange(60) == 3, "1 sample"),
    ],
)
def test_bad_sample_weights(counts, message):
    with pytest.raises(ValueError, match=message):
        DWR().fit(*uncentred("dwr"), counts)
