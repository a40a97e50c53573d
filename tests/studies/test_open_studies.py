"""A researcher's own methods, settings and studies."""

import importlib
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from stablecvx import DGBR, DWR
from stablecvx.datasets import make_collinear
from stablecvx.studies import Split, Study, read_results, reproduce
from stablecvx.studies.running._fingerprint import fingerprint

DRAW = partial(Split.simulate, make_collinear, tests=(-0.5, 0.5), test_rows=100)
MODULE = """
from functools import partial
import numpy as np
from stablecvx.datasets import make_collinear
from stablecvx.studies import Split, Study
from sklearn.linear_model import Ridge

def level():
    return {level}

class Constant:
    def fit(self, X, y):
        return self
    def predict(self, X):
        return np.full(len(X), level())

draw = partial(Split.simulate, make_collinear, tests=(0.0, 0.5))
study = Study("theirs", draw, dict(ridge=Ridge()), [dict(n=50, p=4, bias=0.5)], repeats=2)
"""


def own(name="own", **methods):
    methods = methods or {"OLS": LinearRegression()}
    return Study(name, DRAW, methods, [{"n": 60, "p": 4, "bias": 0.8}], repeats=2)


def run(study, folder, **options):
    return reproduce(study, folder, progress=False, **options)


def values(results, method, metric):
    return results.query("method == @method and metric == @metric")["value"].tolist()


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Writes `mine.py`, as if for a new process."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(level):
        (tmp_path / "mine.py").write_text(MODULE.format(level=level))
        sys.modules.pop("mine", None)
        importlib.invalidate_caches()

    yield write
    sys.modules.pop("mine", None)


def test_a_study_is_scored_as_by_hand(tmp_path):
    results = run(own(), tmp_path, settings=[{"n": 30}]).results
    assert set(results["n"]) == {30, 60}
    split = DRAW(1, n=30, p=4, bias=0.8)
    theta = np.linalg.lstsq(np.c_[split.X, np.ones(30)], split.y)[0]
    squared = (split.X_test @ theta[:4] + theta[4] - split.y_test) ** 2
    errors = np.sqrt(squared.reshape(2, 100).mean(axis=1))
    found = results.query("n == 30 and seed == 1").set_index("metric")["value"]
    expected = errors.mean(), errors.std(ddof=1), np.abs(theta[:4] - split.beta).sum()
    assert found[["average", "stability", "beta_error"]].tolist() == pytest.approx(expected)


@pytest.mark.slow
def test_only_a_changed_estimator_is_run_again(tmp_path):
    first, second, back = (
        run(own(), tmp_path, methods={"mine": Ridge(alpha)}).results for alpha in (1, 100, 1)
    )
    assert values(first, "OLS", "seconds") == values(second, "OLS", "seconds")
    assert len(values(second, "mine", "average")) == 2
    assert not set(values(first, "mine", "average")) & set(values(second, "mine", "average"))
    assert values(first, "mine", "seconds") == values(back, "mine", "seconds")


@pytest.mark.slow
def test_the_command_runs_edited_code_again(command, module):
    averages = []
    for level in 0.0, 100.0:
        module(level)
        arguments = "--method", "flat=mine:Constant", "--set", "n=40", "--out", "here"
        assert command("reproduce", "mine:study", *arguments)[0] == 0
        summary = pd.read_csv("here/summary.csv").query("method == 'flat' and metric == 'average'")
        assert summary["n"].tolist() == [50, 40]
        averages.append(summary["mean"].iloc[0])
    assert averages[0] < 5 and averages[1] == pytest.approx(100, abs=1)


def scaled(factor):
    return make_pipeline(FunctionTransformer(lambda X: factor * X), Ridge())


@pytest.mark.parametrize(
    "make",
    [
        scaled,
        lambda k: DWR(constraints=lambda W, beta: [W <= k]),
        lambda k: DWR(balance_mask=np.arange(10**4).reshape(100, 100) != 5000 + k),
        lambda k: Ridge(random_state=np.random.RandomState(k)),
    ],
)
def test_fingerprints_tell_estimators_apart(make):
    assert fingerprint(make(2)) == fingerprint(make(2)) != fingerprint(make(3))


class Fragile(RegressorMixin, BaseEstimator):
    def __init__(self, random_state=None):
        self.random_state = random_state

    def fit(self, X, y):
        X[:] = 0  # which the next method must not see
        if self.random_state == 1:
            raise RuntimeError("out of luck")
        return self

    def predict(self, X):
        return np.zeros(len(X))


def test_a_method_that_fails_in_one_cell_is_a_row(tmp_path):
    result = run(own(**{"=bad": Fragile(), "OLS": LinearRegression()}), tmp_path / "a")
    failed = result.results.query("status != 'ok'")
    assert failed[["method", "seed"]].to_numpy().tolist() == [["=bad", 1]]
    assert "out of luck" in failed["message"].iloc[0] and "out of luck" in result.report.read_text()
    assert set(result.summary.query("method == '=bad'")["repeats"]) == {1}
    assert ",'=bad" in (tmp_path / "a" / "results.csv").read_text("utf-8")
    alone = run(own(), tmp_path / "b").results
    assert values(result.results, "OLS", "average") == values(alone, "OLS", "average")


@pytest.mark.slow
def test_studies_share_a_folder(tmp_path):
    for study in own("first", old=Ridge()), own("second"), own("first", new=Ridge()):
        report = run(study, tmp_path).report.read_text("utf-8")
    assert report.count("The first study") == report.count("The second study") == 1
    summary = pd.read_csv(tmp_path / "summary.csv")
    assert set(zip(summary["study"], summary["method"])) == {("first", "new"), ("second", "OLS")}
    assert set(read_results(tmp_path)["method"]) == {"old", "new", "OLS"}
    assert {path.stem for path in tmp_path.glob("*.tex")} == {"first", "second"}


@pytest.mark.parametrize(
    ("study", "options", "message"),
    [
        ("dwr", {"settings": [{"rows": 500}]}, "Unknown setting 'rows'; choose from n, p"),
        ("dwr", {"settings": [{"n": "many"}]}, "must be a number"),
        ("dwr", {"settings": [{"r": 0.5}]}, "bias rate"),
        ("dwr", {"settings": {"n": 500}}, "must be a list"),
        ("all", {"settings": [{"n": 500}]}, "Settings go with"),
        ("dwr", {"methods": {"mine": LogisticRegression()}}, "needs a regressor"),
        ("crlr", {"methods": {"mine": Ridge()}}, "needs a classifier"),
        ("crlr", {"methods": {"mine": LinearSVC()}}, "predict_proba"),
        ("dwr", {"methods": {"mine": Ridge}}, r"give Ridge\(\)"),
        ("dwr", {"methods": {"mine": "Ridge"}}, "not an estimator"),
        ("dwr", {"methods": {"OLS": Ridge()}}, "already has"),
        (own("../up"), {}, "name takes letters"),
        (own("dwr"), {}, "taken"),
        (own(), {"settings": [{"rho": 1}]}, "cannot take"),
        (Study("s", lambda seed: None, {"a": Ridge()}), {}, "must return a Split"),
    ],
)
def test_bad_input_is_refused_before_any_cell_runs(study, options, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run(study, tmp_path, quick=True, **options)
    assert not list(tmp_path.iterdir())


def test_dgbr_is_refused_on_features_that_are_not_binary(tmp_path):
    pytest.importorskip("jax")
    X, y = make_collinear(40, 4, random_state=0).X, np.arange(40) % 2
    with pytest.raises(ValueError, match="cannot run on.*binarize"):
        run(Study("s", lambda seed: Split(X, y, X, y, y), {"deep": DGBR()}), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--method", "no_such_module:Model"], "Cannot import no_such_module:Model"),
        (["--method", "sklearn.linear_model:Nothing"], "Cannot import"),
        (["--method", "sklearn.pipeline:Pipeline"], "fails"),
        (["--set", "n"], "KEY=VALUE"),
        (["--set", "size=5"], "Unknown setting"),
    ],
)
def test_bad_flags(command, flags, message):
    status, _, error = command("reproduce", "dwr", "--quick", *flags)
    assert status == 1 and message in error and not list(Path().iterdir())
