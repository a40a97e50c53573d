import numpy as np
import pytest
from oracles import BALANCE, DISPERSION, ESTIMATOR, TERMS, both, uncentred
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score, root_mean_squared_error

from stablecvx import CRLRCV, DWR, DWRCV, InfeasibleBoundsError, bootstrap, datasets, evaluate
from stablecvx.tuning import bound_path, frontier, to_bounds, to_fractions


@both
def test_fractions_become_bounds_and_back(kind):
    X, y = uncentred(kind, 200)
    model, fractions = (
        ESTIMATOR[kind](solver="DUAL"),
        {"ess_fraction": 0.7, "imbalance_fraction": 0.4},
    )
    W = model.set_params(**to_bounds(model, X, **fractions)).fit(X, y).weights_
    assert W.sum() ** 2 / (W @ W) == pytest.approx(140)
    after, before = (TERMS[kind](X, y, w, np.zeros(3), 0)[BALANCE[kind]] for w in (W, np.ones(200)))
    assert after / before == pytest.approx(0.4)
    assert to_fractions(model, X) == pytest.approx(fractions)


@both
def test_the_frontier_divides_feasible_from_infeasible(kind):
    X, y = uncentred(kind, 200)
    edge = frontier(ESTIMATOR[kind](solver="DUAL"), X)
    assert edge["imbalance_fraction"].iloc[0] == pytest.approx(1)
    assert edge["imbalance_fraction"].is_monotonic_decreasing
    point = edge.set_index("ess_fraction").loc[0.9]
    model = ESTIMATOR[kind](**{DISPERSION[kind]: point[DISPERSION[kind]]}, solver="DUAL")
    assert (
        model.set_params(**{BALANCE[kind]: 1.01 * point[BALANCE[kind]]})
        .fit(X, y)
        .certificate_.converged
    )
    with pytest.raises(InfeasibleBoundsError):
        model.set_params(**{BALANCE[kind]: 0.99 * point[BALANCE[kind]]}).fit(X, y)


def test_a_path_matches_cold_fits():
    X, y = uncentred("dwr", 200)
    model = DWR(lambda3=1.08, solver="DUAL")
    path = bound_path(model, X, y, "lambda2", [2.0, 0.0, 0.5, 1.0])
    assert path.coefficients.loc[0.0].isna().all()
    assert path.fits["objective"].diff().max() < 1e-12  # the last two bounds are both slack
    cold = model.set_params(lambda2=1.0).fit(X, y)
    assert path.coefficients.loc[1.0].tolist() == pytest.approx(cold.coef_, abs=1e-3)
    assert path.duals.loc[1.0].to_dict() == pytest.approx(cold.duals_, rel=1e-2)


@pytest.mark.parametrize("scoring", ["average", "worst", "average+stability"])
def test_search_over_environments_reweights_under_selection_bias(scoring):
    parts = [
        datasets.make_selection_bias(600, r=r, random_state=i)
        for i, r in enumerate((2, 2.5, 3, -2))
    ]
    X, y = np.vstack([part.X for part in parts]), np.concatenate([part.y for part in parts])
    groups = np.repeat(list("abcd"), 600)
    model = DWRCV(scoring=scoring, imbalance_fractions=[0.2], dispersion_rooms=[1.25]).fit(
        X, y, groups
    )
    plain = LinearRegression().fit(X[600:], y[600:])
    assert model.cv_results_["split0_rmse"][0] == pytest.approx(
        root_mean_squared_error(y[:600], plain.predict(X[:600]))
    )
    errors = model.cv_results_.filter(like="split").to_numpy()
    spread = errors.std(axis=1, ddof=1) * ("stability" in scoring)
    scores = errors.max(axis=1) if scoring == "worst" else errors.mean(axis=1) + spread
    assert model.cv_results_["score"].tolist() == pytest.approx(scores)
    # Only the reversed environment gains, which moves the average by less than its own error.
    assert (
        model.reweighted_ == ("Chose reweighting" in str(model.summary())) == (scoring != "average")
    )
    assert DWR(**model.best_params_).fit(X, y).coef_ == pytest.approx(model.coef_, abs=1e-3)


@pytest.mark.slow
def test_searches_keep_the_unweighted_model_when_it_is_right():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 3)) + rng.normal(size=(400, 1))
    y = X @ [1, -1, 0.5] + rng.normal(size=400)
    for search, plain, target in (
        (DWRCV(), LinearRegression(), y),
        (CRLRCV(), LogisticRegression(tol=1e-10), y > 0),
    ):
        assert "Kept the unweighted" in search.fit(X, target).choice_
        assert search.coef_ == pytest.approx(plain.fit(X, target).coef_, rel=1e-4)


@pytest.mark.slow
def test_search_wins_on_king_county(public_data):
    data = datasets.load_king_county(public_data)
    unseen = data.environment != data.train
    ours, plain = (
        evaluate(model.fit(*data.split()), data.X[unseen], data.y[unseen], data.environment[unseen])
        for model in (DWRCV(standardize=True), LinearRegression())
    )
    assert ours.average <= 0.85 * plain.average


def test_evaluate_against_scikit_learn():
    X, y = uncentred("crlr", 90)
    labels, where = np.where(y, "yes", "no"), np.repeat(["b", "a", "c"], 30)
    model = LogisticRegression().fit(X, labels)
    result, p = evaluate(model, X, labels, where), model.predict_proba(X)[:, 1]
    errors = [root_mean_squared_error(y[where == e], p[where == e]) for e in "abc"]
    assert result.by_environment["rmse"].tolist() == pytest.approx(errors)
    assert (result.average, result.stability, result.worst) == pytest.approx(
        (np.mean(errors), np.std(errors, ddof=1), max(errors))
    )
    assert result.by_environment.loc["b", "auc"] == pytest.approx(roc_auc_score(y[:30], p[:30]))
    assert result.by_environment.loc["b", "error_rate"] == pytest.approx(
        1 - model.score(X[:30], labels[:30])
    )
    with pytest.raises(ValueError, match="not trained on"):
        evaluate(model, X, y, where)


@pytest.mark.slow
def test_bootstrap_matches_the_textbook_error_and_relearns_the_weights():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(400, 2)) + rng.normal(size=(400, 1))
    y = X.sum(axis=1) + rng.normal(size=400)
    plain = bootstrap(LinearRegression(), X, y, random_state=0)
    assert plain["std_error"][:2].tolist() == pytest.approx(
        np.sqrt(np.linalg.inv(X.T @ X).diagonal()), rel=0.25
    )
    ours = bootstrap(DWR(solver="DUAL"), X, y, n_resamples=25, random_state=0)
    assert (ours["std_error"] > plain["std_error"]).all()
    assert ((ours["lower"] < ours["estimate"]) & (ours["estimate"] < ours["upper"])).all()


def test_resampled_validation_shifts_the_spurious_features_and_chooses_weights():
    train, *tests = (
        datasets.make_logistic_selection_bias(1500, 20, r, random_state=seed)
        for seed, r in enumerate([0.75, 0.1, 0.3, 0.5, 0.7, 0.9])
    )
    options = {"imbalance_fractions": (0.001,), "schemes": ("two_stage",), "min_gain": 0}
    search = CRLRCV(validation="resampled", scoring="average+5*stability", **options)
    search.fit(train.X, train.y)
    assert np.flatnonzero(search.noisy_features_).tolist() == [*range(12, 20)]
    errors = search.cv_results_.filter(regex="^split").to_numpy()
    assert errors[0, 0] > 1.5 * errors[0, -1]  # the unweighted model leans on those features
    expected = errors.mean(axis=1) + 5 * errors.std(axis=1, ddof=1)
    assert search.cv_results_["score"].to_numpy() == pytest.approx(expected)

    def true_score(model):
        found = [root_mean_squared_error(t.y, model.predict_proba(t.X)[:, 1]) for t in tests]
        return np.mean(found) + 5 * np.std(found, ddof=1)

    assert search.reweighted_
    assert true_score(search) < true_score(LogisticRegression().fit(train.X, train.y))


def test_resampled_validation_takes_no_groups():
    X, y = uncentred("dwr", 60)
    with pytest.raises(ValueError, match="groups"):
        DWRCV(validation="resampled").fit(X, y, groups=np.arange(60) % 3)
    with pytest.raises(ValueError, match="validation"):
        DWRCV(validation="other").fit(X, y)
