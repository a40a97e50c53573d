"""The papers' protocols, the verdicts, and the comparisons that a paper needs."""

import re
from functools import partial

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from scipy import stats
from sklearn.linear_model import LinearRegression, Ridge

from stablecvx.datasets import make_collinear, make_selection_bias
from stablecvx.reporting import method_styles, plot_curves, plot_methods
from stablecvx.studies import Split, Study, reproduce
from stablecvx.studies.reproduction._plan import plan
from stablecvx.studies.reproduction._published import beside_published
from stablecvx.studies.reproduction._study import Outcome

RATES = (-3, -2, -1.7, -1.5, -1.3, 1.3, 1.5, 1.7, 2, 3)
DRAW = partial(Split.simulate, make_collinear, tests=(-0.5, 0.5), test_rows=100)
METHODS = {"OLS": LinearRegression(), "weak": Ridge(1), "strong": Ridge(1e4)}
STUDY = Study("own", DRAW, METHODS, [{"n": 60, "p": 4, "bias": 0.8}], repeats=4)


@pytest.mark.slow
def test_dwrs_protocol_is_as_by_hand(tmp_path):
    result = reproduce("dwr", tmp_path, quick=True, only=["OLS"], progress=False)
    assert set(result.results["method"]) == {"OLS"}
    splits = [Split.simulate(make_selection_bias, seed, 2000, 10, 1.7, RATES) for seed in range(3)]
    fits, curves = [LinearRegression().fit(x.X, x.y) for x in splits], np.zeros((3, 10))
    for k, rate in enumerate(RATES):
        tests = make_selection_bias(
            100_000, 10, rate, random_state=np.random.default_rng([0, k, 1])
        )
        for X, y in zip(np.split(tests.X, 50), np.split(tests.y, 50)):
            curves[:, k] += [np.mean((fit.predict(X) - y) ** 2) ** 0.5 / 50 for fit in fits]
    best = curves[np.argmin([np.abs(fit.coef_ - splits[0].beta).sum() for fit in fits])]
    here, means = (result.published.set_index("metric")[name] for name in ("here", "mean"))
    assert (here["average"], here["stability"]) == pytest.approx((best.mean(), best.std(ddof=0)))
    assert means["stability"] == pytest.approx(curves.std(axis=1, ddof=0).mean())
    assert here["beta_v_error"] == pytest.approx(np.mean([abs(fit.coef_[9]) for fit in fits]))
    assert set(result.published["verdict"]) == {"too few seeds"}


def verdict(study, method, metric, values, beta_errors=()):
    """For the study's first setting, had its seeds given these values."""
    case = plan(study, True, None, None, None, None)[0]
    rows = [
        {"seed": seed, "metric": name, "value": value}
        for name, each in ((metric, values), ("beta_error", beta_errors))
        for seed, value in enumerate(each)
    ]
    results = pd.DataFrame(rows).assign(**case.labels, method=method, environment="", status="ok")
    return beside_published([Outcome(case, results)])["verdict"].item()


def test_a_verdict_allows_for_one_published_run():
    """GBR's figure is 0.351. One more run of these ten would fall within 0.0250 of their mean."""
    spread = np.resize([0.01, -0.01], 10)
    found = [verdict("crlr", "CRLR", "average", mean + spread) for mean in (0.324, 0.33, 0.378)]
    assert found == ["better", "level", "worse"]
    assert verdict("crlr", "CRLR", "average", 0.2 + spread[:4]) == "too few seeds"


def test_a_published_mean_is_surer_than_one_run():
    """DWR's 0.581 is a mean of 50, so the margin here is 0.0088."""
    spread = np.resize([0.01, -0.01], 10)
    found = [verdict("dwr", "DWR", "beta_s_error", mean + spread) for mean in (0.571, 0.574)]
    assert found == ["better", "level"]


def test_a_best_fit_is_judged_only_among_as_many_fits_as_the_paper_had():
    """DWR's figure is 0.473. The last seeds are nearest the true beta, and the others are poor."""
    values, errors = np.r_[np.full(45, 0.5), np.linspace(0.465, 0.461, 5)], np.arange(50, 0, -1)
    found = [verdict("dwr", "DWR", "average", values[k:], errors[k:]) for k in (1, 0)]
    assert found == ["too few seeds", "better"]
    assert verdict("dwr", "DWR", "average", values + 0.008, errors) == "level"
    assert verdict("dwr", "DWR", "average", values) == "no coefficients"


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    options = {"only": ["strong"], "against": "OLS", "methods": {"mine": Ridge(5)}}
    return reproduce(STUDY, tmp_path_factory.mktemp("own"), progress=False, **options)


def test_only_the_named_methods_run_and_their_differences_are_paired(compared):
    table = compared.results.query("metric == 'average'").pivot_table("value", "seed", "method")
    assert set(table) == {"OLS", "strong", "mine"}
    for row in compared.differences.query("metric == 'average'").itertuples():
        interval = stats.ttest_rel(table[row.method], table["OLS"]).confidence_interval()
        assert (row.low, row.high, row.difference) == pytest.approx((*interval, np.mean(interval)))
        assert f"[{row.low:.3f}, {row.high:.3f}]" in compared.report.read_text("utf-8")
    stored = pd.read_csv(compared.report.parent / "own-differences.csv")
    assert set(stored["method"]) == {"strong", "mine"}


@pytest.mark.parametrize("options", [{"only": ["Lasso"]}, {"against": "Lasso"}])
def test_an_unknown_method_is_refused_before_anything_runs(options, tmp_path):
    with pytest.raises(ValueError, match="no method 'Lasso'; it has OLS; weak; strong"):
        reproduce(STUDY, tmp_path, **options)
    assert not list(tmp_path.iterdir())


def test_latex_has_captions_and_the_best_entry_in_bold(compared):
    text = (compared.report.parent / "own.tex").read_text("utf-8")
    assert text.count(r"\caption") == text.count(r"\begin{tabular}") == 2
    means = compared.summary.query("metric == 'average'").set_index("method")["mean"]
    firsts = dict(re.findall(r"^(OLS|strong|mine) & (\S+)", text, re.MULTILINE)[:3])
    assert firsts.pop(means.idxmin()) == rf"\textbf{{{means.min():.3f}}}"
    assert firsts == {name: f"{means[name]:.3f}" for name in firsts} and "r@{}l" in text


def test_a_method_keeps_its_colour_and_the_users_stands_out(compared):
    styles = method_styles(compared.summary["method"], own=["mine"])
    rows = compared.summary.query("metric == 'rmse' and method != 'strong'")
    lines = {line.get_label(): line for line in plot_curves(rows, styles=styles).lines}
    ax = plot_methods(compared.summary, ["average"], styles=styles)
    bars = {
        x.get_text(): to_hex(y.get_facecolor()) for x, y in zip(ax.get_yticklabels(), ax.patches)
    }
    assert all(to_hex(line.get_color()) == bars[name] for name, line in lines.items())
    assert len(set(bars.values())) == 3
    assert lines["mine"].get_linewidth() > lines["OLS"].get_linewidth()
    assert method_styles(["a", "b", "OLS"])["OLS"] == styles["OLS"]
