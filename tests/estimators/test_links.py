"""A variant's link, in prediction, scoring, the safeguards and model files."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import PoissonRegressor
from sklearn.metrics import r2_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from stablecvx import CRLR, CRLRCV, DWR, DWRCV, TableModel, WeightWarning, evaluate, load, save
from stablecvx.programs import CRLRProgram, DWRProgram

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 3)) + 0.5 * RANDOM.normal(size=(300, 1))
COUNTS = RANDOM.poisson(np.exp(0.5 + X @ [0.5, -0.3, 0.2])).astype(float)
HALVES = X[:, 0] > 0


class Unlinked(DWRProgram):
    def row_losses(self, eta):
        return cp.exp(eta) - cp.multiply(self.y, eta)


class Poisson(Unlinked):
    def inverse_link(self, eta):
        return np.exp(eta)


class Boosting(CRLRProgram):
    def row_losses(self, eta):
        return cp.exp(cp.multiply(1 - 2 * self.y, eta))

    @staticmethod
    def inverse_link(eta):
        return expit(2 * eta)


def test_a_link_gives_the_predictions_and_the_scores():
    plain = DWR(lambda2=np.inf, lambda3=1.0, program=Poisson).fit(X, COUNTS)
    expected = PoissonRegressor(alpha=0, tol=1e-10).fit(X, COUNTS).predict(X)
    assert plain.predict(X) == pytest.approx(expected, rel=1e-4)
    assert plain.score(X, COUNTS) == pytest.approx(r2_score(COUNTS, expected), rel=1e-4)
    errors = [np.sqrt(np.mean((expected - COUNTS)[rows] ** 2)) for rows in (HALVES, ~HALVES)]
    assert evaluate(plain, X, COUNTS, HALVES).average == pytest.approx(np.mean(errors), rel=1e-4)
    assert np.array_equal(pickle.loads(pickle.dumps(plain)).predict(X), plain.predict(X))


def test_the_defaults_keep_the_mean_of_the_counts():
    def shift(**options):
        predicted = DWR(program=Poisson, **options).fit(X, COUNTS).predict(X)
        return abs(predicted.mean() - COUNTS.mean()) / COUNTS.std()

    assert shift() <= 0.1 < shift(imbalance_fraction=0.2, dispersion_ratio=1.25)


def test_a_search_and_a_table_model_use_the_link(tmp_path):
    search = DWRCV(program=Poisson, n_splits=2).fit(X, COUNTS, groups=HALVES)
    held_out = PoissonRegressor(alpha=0, tol=1e-10).fit(X[HALVES], COUNTS[HALVES])
    error = np.sqrt(np.mean((held_out.predict(X[~HALVES]) - COUNTS[~HALVES]) ** 2))
    assert search.cv_results_["split0_rmse"][0] == pytest.approx(error, rel=1e-3)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=COUNTS)
    table = TableModel.fit(frame, "y", program=Poisson)
    eta = X @ table.coefficients[0] + table.intercepts
    assert table.predict(frame) == pytest.approx(np.exp(eta))
    for model in (search, search.best_estimator_, table):
        with pytest.raises(ValueError, match="own inverse_link"):
            save(model, tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("cuts", [[1.5], [0.5, 2.5]])
def test_a_classifiers_link_gives_its_probabilities(cuts):
    model = CRLR(program=Boosting).fit(X, np.digitize(COUNTS, cuts))
    each = expit(2 * (X @ model.coef_.T + model.intercept_))
    each = np.hstack([1 - each, each]) if len(cuts) == 1 else each / each.sum(axis=1)[:, None]
    assert model.predict_proba(X) == pytest.approx(each)
    assert np.array_equal(model.predict(X), each.argmax(axis=1))


def test_without_the_hook_nothing_compares_the_log_rate_with_the_counts(tmp_path):
    with pytest.warns(WeightWarning, match="shifted the mean prediction.*inverse_link"):
        model = DWR(program=Unlinked).fit(X, COUNTS)
    assert model.predict(X) == pytest.approx(X @ model.coef_ + model.intercept_)
    with pytest.warns(UserWarning, match="program class is not saved"):
        save(model, tmp_path / "model.json")
    loaded = load(tmp_path / "model.json")
    assert np.array_equal(loaded.predict(X), model.predict(X))
    pipeline = make_pipeline(StandardScaler(), DWR(program=Unlinked)).fit(X, COUNTS)
    frame = pd.DataFrame(X, columns=list("abc")).assign(y=COUNTS)
    for compare in (
        lambda: model.score(X, COUNTS),
        lambda: loaded.score(X, COUNTS),
        lambda: evaluate(pipeline, X, COUNTS, HALVES),
        lambda: evaluate(TableModel.fit(frame, "y", program=Unlinked), frame, COUNTS, HALVES),
        lambda: DWRCV(program=Unlinked, n_splits=2).fit(X, COUNTS),
    ):
        with pytest.raises(ValueError, match="Unlinked implies another link.*inverse_link"):
            compare()
    assert model.set_params(program=None).fit(X, COUNTS).score(X, COUNTS) > 0


@pytest.mark.parametrize(
    ("loss", "needs_hook"),
    [
        (lambda y, eta: cp.huber(y - eta), False),
        (lambda y, eta: cp.maximum(0.9 * (y - eta), 0.1 * (eta - y)), False),
        (lambda y, eta: 0.9 * (y - eta) + cp.logistic(eta - y), False),
        (lambda y, eta: cp.multiply(1 / (1 + y), cp.square(y - eta)), False),
        (lambda y, eta: cp.square(np.log1p(y) - eta), True),
        (lambda y, eta: eta + cp.multiply(y + 1, cp.exp(-eta)), True),
    ],
    ids=["huber", "quantile", "smooth quantile", "weighted", "log target", "gamma"],
)
def test_which_losses_need_a_link(loss, needs_hook):
    variant = type("Variant", (DWRProgram,), {"row_losses": lambda self, eta: loss(self.y, eta)})
    model = DWR(program=variant, scheme="two_stage").fit(X, COUNTS)
    assert hasattr(model, "unlinked_program_") == needs_hook


def test_a_hinge_has_an_accuracy_but_no_probabilities_to_compare():
    class Hinge(CRLRProgram):
        def row_losses(self, eta):
            return cp.pos(1 + cp.multiply(1 - 2 * self.y, eta))

    class Tilted(CRLRProgram):
        def row_losses(self, eta):
            return cp.multiply(1 + 2 * self.y, super().row_losses(eta))

    labels = COUNTS > 1
    hinge = CRLR(program=Hinge, scheme="two_stage").fit(X, labels)
    assert hinge.score(X, labels) == np.mean(hinge.predict(X) == labels)
    with pytest.raises(ValueError, match="Hinge implies another link"):
        evaluate(hinge, X, labels, HALVES)
    assert CRLRCV(program=Tilted, n_splits=2).fit(X, labels).choice_
