import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from oracles import ESTIMATOR, assert_solved, both, uncentred
from sklearn.base import clone
from sklearn.datasets import load_iris
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator
from threadpoolctl import threadpool_limits

import stablecvx
from stablecvx import CRLR, DGBR, DWR, SRDO, Reweighted, baselines

SMALL_SEARCH = {"imbalance_fractions": (0.5,), "schemes": ("two_stage",), "n_splits": 2}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize(
    "estimator",
    [
        pytest.param(DWR(), marks=pytest.mark.slow),
        pytest.param(CRLR(), marks=pytest.mark.slow),
        pytest.param(DWR(solver="CLARABEL"), marks=pytest.mark.slow),
        pytest.param(CRLR(solver="CLARABEL"), marks=pytest.mark.slow),
        pytest.param(stablecvx.PenalizedDWR(solver="DUAL"), marks=pytest.mark.slow),
        pytest.param(stablecvx.PenalizedCRLR(solver="DUAL"), marks=pytest.mark.slow),
        pytest.param(stablecvx.DWRCV(**SMALL_SEARCH), marks=pytest.mark.slow),
        pytest.param(stablecvx.CRLRCV(**SMALL_SEARCH), marks=pytest.mark.slow),
        stablecvx.Decorrelator(solver="DUAL"),
        pytest.param(stablecvx.GlobalBalancer(solver="DUAL"), marks=pytest.mark.slow),
        pytest.param(stablecvx.StableSelector(), marks=pytest.mark.slow),
        SRDO(),
        SRDO(task="classification"),
        baselines.AuthorsDWR(steps=20),
        baselines.AuthorsCRLR(max_iter=50),
        baselines.AuthorsLogistic(),
        pytest.param(baselines.TwoStep(), marks=pytest.mark.slow),
        pytest.param(baselines.DLR(300), marks=pytest.mark.slow),
        pytest.param(
            DGBR(binarize="auto", hidden_layer_sizes=(3,), network_steps=0), marks=pytest.mark.slow
        ),
        Reweighted(SRDO(random_state=0), Ridge()),
        pytest.param(
            Reweighted(SRDO(random_state=0), LogisticRegression(max_iter=1000)),
            marks=pytest.mark.slow,
        ),
    ],
    ids=repr,
)
def test_scikit_learn_checks(estimator):
    results = check_estimator(estimator, on_fail=None)
    assert len(results) > 30
    assert [(r["check_name"], r["exception"]) for r in results if r["status"] == "failed"] == []


@pytest.mark.slow
@both
def test_frames_pipelines_search_and_pickle(kind):
    X, y = uncentred(kind, 90)
    frame = pd.DataFrame(X, columns=["a", "<b>", "c"])
    pipeline = make_pipeline(
        StandardScaler().set_output(transform="pandas"), ESTIMATOR[kind](solver="DUAL")
    )
    search = GridSearchCV(
        pipeline, {f"{kind}__scheme": ["joint", "two_stage"]}, cv=2, n_jobs=2, error_score="raise"
    )
    model = search.fit(frame, y).best_estimator_
    assert list(model[-1].feature_names_in_) == list(frame)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).predict(frame), model.predict(frame))
    assert not hasattr(clone(model[-1]), "coef_")
    summary = model[-1].summary()
    assert "<b>" in str(summary) and "Effective sample size" in str(summary)
    assert "&lt;b&gt;" in summary._repr_html_() and "<b>" not in summary._repr_html_()


@both
def test_standardize_fits_z_scores_and_reports_original_units(kind):
    X, y = uncentred(kind, 100)
    X = X * [1e-6, 1, 1e6] + [0, 100, 0]
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    model, scaled = ESTIMATOR[kind](standardize=True).fit(X, y), ESTIMATOR[kind]().fit(Z, y)
    assert model.coef_ * X.std(axis=0) == pytest.approx(scaled.coef_, rel=1e-3)
    assert model.predict(X) == pytest.approx(scaled.predict(Z), abs=1e-3)


@both
@pytest.mark.parametrize("standardize", [False, True])
def test_no_intercept(kind, standardize):
    X, y = uncentred(kind)
    model = ESTIMATOR[kind](fit_intercept=False, standardize=standardize).fit(X, y)
    assert np.all(model.intercept_ == 0)
    if kind == "dwr":
        root = np.sqrt(model.weights_)
        assert model.coef_ == pytest.approx(
            np.linalg.lstsq(X * root[:, None], y * root)[0], rel=1e-5
        )


@both
def test_balance_mask(kind):
    X, y = uncentred(kind, 100)
    mask = np.array([[0, 1, 0], [1, 0, 0], [0, 1, 0]], dtype=bool)
    model = ESTIMATOR[kind](balance_mask=mask, solver="DUAL").fit(X, y)
    assert_solved(model, X, y)
    assert model.uniform_imbalance_ < ESTIMATOR[kind](solver="DUAL").fit(X, y).uniform_imbalance_


@both
@pytest.mark.parametrize("solver", ["auto", "OSQP"])
def test_extra_constraints_bind(kind, solver):
    X, y = uncentred(kind, 80)
    cap = 1.5 if kind == "dwr" else 1.6 / 80
    options = {"solver": solver, "constraints": lambda W, beta: [W <= cap, beta[1] >= 0]}
    model = ESTIMATOR[kind](**options).fit(X, y)
    assert_solved(model, X, y)
    assert model.weights_.max() == pytest.approx(cap, rel=1e-6)
    assert model.coef_.ravel()[1] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("solver", ["DUAL", "CLARABEL"])
def test_keep_class_share(solver):
    X, y = uncentred("crlr", 100)
    free, kept = (
        CRLR(lambda2=0.025, keep_class_share=keep, solver=solver).fit(X, y)
        for keep in (False, True)
    )
    assert_solved(kept, X, y)
    assert kept.weights_ @ y == pytest.approx(y.mean(), abs=1e-9)
    assert abs(free.weights_ @ y - y.mean()) > 0.01


def test_any_labels_and_one_against_rest():
    X, y = load_iris(return_X_y=True)
    names = np.array(["setosa", "versicolor", "virginica"])[y]
    model = CRLR(solver="DUAL").fit(X, names)
    assert model.predict_proba(X).sum(axis=1) == pytest.approx(1)
    assert model.weights_.shape == (3, 150)
    assert model.coef_[2] == pytest.approx(
        CRLR(**model.bounds_[2]).fit(X, y == 2).coef_[0], rel=1e-4
    )
    assert "virginica" in str(model.summary())


@both
def test_warm_start_resumes(kind):
    X, y = uncentred(kind, 200)
    model = ESTIMATOR[kind](solver="DUAL", warm_start=True).fit(X, y)
    rounds, objective = model.n_iter_, model.objective_
    assert model.fit(X, y).n_iter_ < rounds
    assert model.objective_ == pytest.approx(objective)
    assert_solved(model.fit(X[:50, :2], y[:50]), X[:50, :2], y[:50])


def test_progress_is_shown_only_on_request(capsys):
    DWR().fit(*uncentred("dwr"))
    assert capsys.readouterr() == ("", "")
    DWR(verbose=True).fit(*uncentred("dwr"))
    assert "kkt_residual" in capsys.readouterr().err


@both
def test_threads_do_not_change_the_answer(kind):
    X, y = uncentred(kind, 50_000, 5)
    with threadpool_limits(1):
        one = ESTIMATOR[kind]().fit(X, y)
    with threadpool_limits(2):
        two = ESTIMATOR[kind]().fit(X, y)
    assert_solved(two, X, y)
    assert np.array_equal(one.weights_, two.weights_)


def test_importing_loads_neither_matplotlib_nor_jax():
    code = """if True:
        import sys
        from stablecvx import *
        assert "sklearn" in sys.modules and not {"matplotlib", "jax"} & set(sys.modules)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("imports", ["stablecvx, cvxpy", "cvxpy, stablecvx"])
def test_importing_the_package_is_enough_to_give_cvxpy_its_methods(imports):
    code = f"import {imports}; print(*sorted(cvxpy.Problem.REGISTERED_SOLVE_METHODS))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert {"ALTERNATE", "DUAL"} <= set(done.stdout.split())
