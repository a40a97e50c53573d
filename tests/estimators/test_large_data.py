"""Sparse, one-hot and tall data, shared first stages, and signs of life."""

import functools
import io
import sys
import time
import tracemalloc

import cvxpy as cp
import numpy as np
import pytest
from oracles import ESTIMATOR, assert_solved, both, uncentred
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_wine
from sklearn.preprocessing import scale

import stablecvx
from stablecvx import CRLR, CRLRCV, DWR, DWRCV
from stablecvx._common import Progress, _progress, showing_progress
from stablecvx._engine.dual import DualSolver, _heavy_rows, _preconditioners
from stablecvx._engine.moments import _design
from stablecvx.programs import CRLRProgram

pytestmark = pytest.mark.filterwarnings("ignore::stablecvx.WeightWarning")


def categories(kind, n=600, groups=3, levels=25, numeric=True):
    """Related categories with some rare levels, as indicators; then a year and a constant."""
    rng = np.random.default_rng(0)
    shared = rng.random((n, 1))
    codes = (((shared + 0.6 * rng.random((n, groups))) / 1.6) ** 2 * levels).astype(int)
    where = np.repeat(np.arange(n), groups), (codes + levels * np.arange(groups)).ravel()
    X = sparse.csr_array((np.ones(n * groups), where), (n, groups * levels))
    y = X @ rng.standard_normal(X.shape[1]) + rng.standard_normal(n)
    if numeric:
        X = sparse.hstack([X, np.column_stack([2000 + shared, np.full(n, 3.0)])], "csr")
    return X, y if kind == "dwr" else 1.0 * (y > np.median(y))


@both
@pytest.mark.parametrize(
    "options",
    [{}, {"standardize": True}, {"fit_intercept": False, "scheme": "two_stage"}],
    ids=str,
)
def test_sparse_data_give_the_dense_answer(kind, options):
    X, y = categories(kind, levels=12)
    dense = ESTIMATOR[kind](**options, imbalance_fraction=0.9).fit(X.toarray(), y)
    model = clone(dense).fit(sparse.coo_matrix(X), y)
    assert model.certificate_.converged
    assert model.bounds_ == pytest.approx(dense.bounds_, rel=1e-4)
    assert model.objective_ == pytest.approx(dense.objective_, rel=1e-4)
    scores = model.predict if kind == "dwr" else model.decision_function
    assert scores(X) == pytest.approx(scores(X.toarray()))
    if not options:
        assert_solved(model, X.toarray(), y)


@pytest.mark.slow
@both
def test_generic_solvers_weighters_and_searches_take_sparse_data(kind):
    X, y = uncentred(kind, 80, 4)
    X[np.abs(X) < 0.6] = 0
    weighter = stablecvx.Decorrelator() if kind == "dwr" else stablecvx.GlobalBalancer()
    search = (DWRCV if kind == "dwr" else CRLRCV)(imbalance_fractions=(0.5,), n_splits=3)
    resampled = clone(search).set_params(validation="resampled")
    for model in ESTIMATOR[kind](solver="CLARABEL"), weighter, search, resampled:
        dense = clone(model).fit(X, y)
        model.fit(sparse.csc_array(X), y)
        assert model.weights_ == pytest.approx(dense.weights_, abs=1e-3 * dense.weights_.mean())
        if hasattr(model, "cv_results_"):
            scores = (each.cv_results_["score"].to_numpy() for each in (model, dense))
            assert next(scores) == pytest.approx(next(scores), rel=1e-4)


@both
def test_a_sparse_matrix_is_never_made_dense(kind):
    X, y = categories(kind, 40_000, 2, 100, numeric=False)
    X.data *= np.random.default_rng(0).uniform(1, 2, X.nnz)  # so that no rows are equal
    tracemalloc.start()
    try:
        model = ESTIMATOR[kind](imbalance_fraction=0.99).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert model.certificate_.converged
    assert peak < 8 * X.shape[0] * X.shape[1]


def test_a_sparse_matrix_cannot_be_centred_where_the_origin_matters():
    with pytest.raises(ValueError, match="cannot centre a sparse X"):
        DWR(lambda4=0.01, standardize=True).fit(*categories("dwr"))


@both
def test_dense_indicators_are_held_as_sparse_and_heavy_rows_change_nothing(kind, monkeypatch):
    X, y = categories(kind, 2500)
    X = scale(X.toarray() + np.outer(np.arange(2500) % 7, np.arange(77) == 75))
    assert _design.Design(X).sparse
    monkeypatch.setattr(_preconditioners, "_ON_DIAGONAL", 2)
    monkeypatch.setattr(_heavy_rows, "_SOME_HEAVY", 200)
    model = ESTIMATOR[kind](imbalance_fraction=0.9).fit(X, y)
    assert_solved(model, X, y)
    monkeypatch.setattr(_design, "_FEW_DIFFER", 0.0)
    assert clone(model).fit(X, y).objective_ == pytest.approx(model.objective_, rel=1e-5)


@both
@pytest.mark.parametrize("tol", [1e-5, 1e-8])
@pytest.mark.parametrize("dependent", [False, True])
def test_data_that_are_not_copied_give_the_same_answer(kind, tol, dependent, monkeypatch):
    """Independent columns go through single precision, and dependent ones are streamed."""
    X, y = uncentred(kind, 20_000, 5)
    X[:, 4] = X[:, 3] + 1e-3 * X[:, 4] if dependent else X[:, 4]
    copied = ESTIMATOR[kind](tol=tol, imbalance_fraction=0.5).fit(X, y)
    monkeypatch.setattr(_design, "_MOST_COPIED", 0)
    model = ESTIMATOR[kind](tol=tol, **copied.bounds_).fit(X, y)
    assert_solved(model, X, y)
    assert model.objective_ == pytest.approx(copied.objective_, rel=1e-7)


def test_too_many_pairs_are_refused_at_once():
    X = sparse.eye_array(1000, 2_000_000, format="csr")
    with pytest.raises(ValueError, match="1,000 rows have 2,000,000 features, and so 3,999,998,0"):
        DWR().fit(X, np.arange(1000.0))


@pytest.fixture
def first_stage_steps(monkeypatch):
    steps, weights = [], DualSolver.weights

    def counted(self, step, precision=0.0):
        steps.extend([step] * (step.loss is None))
        return weights(self, step, precision)

    monkeypatch.setattr(DualSolver, "weights", counted)
    return steps


def test_all_classes_share_one_first_stage(first_stage_steps):
    X, y = load_wine(return_X_y=True)
    model = CRLR(standardize=True, imbalance_fraction=0.8).fit(X, y)
    together = len(first_stage_steps)
    for label in range(3):
        alone = clone(model).fit(X, y == label)
        assert model.coef_[label] == pytest.approx(alone.coef_[0], abs=1e-4)
        assert model.bounds_[label] == pytest.approx(alone.bounds_)
    assert len(first_stage_steps) == 4 * together > 0


class Remembering(CRLRProgram):
    @functools.cached_property
    def signs(self):
        return 1 - 2 * self.y

    def row_losses(self, eta):
        return cp.logistic(cp.multiply(self.signs, eta))


def test_what_a_variant_remembers_of_one_class_does_not_reach_the_next():
    X, y = load_wine(return_X_y=True)
    model = CRLR(standardize=True, imbalance_fraction=0.8)
    expected = clone(model).fit(X, y).coef_
    assert model.set_params(program=Remembering).fit(X, y).coef_ == pytest.approx(
        expected, abs=1e-4
    )


def test_a_searchs_candidates_share_their_first_stages(first_stage_steps):
    X, y = uncentred("dwr", 200)
    counts, errors = [], []
    for rooms in (1.1,), (1.05, 1.1, 1.2, 1.3):
        first_stage_steps.clear()
        search = DWRCV(imbalance_fractions=(0.5,), dispersion_rooms=rooms, n_splits=2, min_gain=0.9)
        results = search.fit(X, y).cv_results_
        counts.append(len(first_stage_steps))
        errors.append(results.query("dispersion_room == 1.1")["split0_rmse"].item())
    assert 0 < counts[1] < 1.5 * counts[0]
    assert errors[0] == pytest.approx(errors[1], rel=1e-4)


class Terminal(io.StringIO):
    def isatty(self):
        return True


def wait_for(condition):
    for _ in range(3000):
        if condition():
            return
        time.sleep(0.01)
    raise AssertionError("Nothing was written.")


@pytest.mark.parametrize("stream", [io.StringIO, Terminal])
def test_one_long_step_still_shows_signs_of_life(stream, monkeypatch):
    monkeypatch.setattr(sys, "stderr", stream := stream())
    monkeypatch.setattr(_progress, "_LINE_EVERY", 0.01)
    with showing_progress(delay=0.01):
        Progress.begin("class 'a'")
        Progress.tick("alternating", 0.5)
        wait_for(lambda: stream.getvalue().count("class 'a': alternating") >= 2)
    text = stream.getvalue()
    assert "kkt_residual=5.0e-01" in text
    assert ("\r" in text) == stream.isatty()


def test_the_command_shows_a_long_fit_and_not_a_short_one(command, tmp_path, monkeypatch):
    X, y = uncentred("dwr", 200)
    np.savetxt(tmp_path / "t.csv", np.c_[X, y], delimiter=",", header="a,b,c,y", comments="")
    assert "rounds" not in command("fit", "t.csv", "--target", "y")[2]
    weights, written = DualSolver.weights, []
    write = Progress._write

    def slow(self, step, precision=0.0):
        wait_for(lambda: written)
        return weights(self, step, precision)

    monkeypatch.setattr(DualSolver, "weights", slow)
    monkeypatch.setattr(Progress, "_write", lambda self: (write(self), written.append(1)))
    monkeypatch.setitem(stablecvx.cli._fit._PATIENCE, False, 0.01)
    status, output, errors = command("fit", "t.csv", "--target", "y", "--json")
    assert status == 0 and output.startswith("{") and " rounds" in errors
