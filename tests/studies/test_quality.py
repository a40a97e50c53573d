"""Objective gaps, best known values, coverage and the measures of a ranking."""

import shutil
import subprocess
from dataclasses import replace

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from own_solvers import interior
from sklearn.base import clone

from stablecvx import alternate
from stablecvx.solvers import Method
from stablecvx.studies import compare, read_results, solver_problems

FITS = {"kinds": ["fit"], "repeats": 1, "progress": False}
STABLE72 = [x for x in solver_problems(name="stable72") if x.digest is None]


def named(problem):
    return next(x for x in STABLE72 if x.problem == problem)


def fitted(instance, **options):
    """The objective of a plain fit, and its table of restarts."""
    if not hasattr(instance.estimator, "paper_program"):
        result = alternate(*instance.data(), **options)
        return result.objective, result.restarts
    model = clone(instance.estimator).set_params(**options).fit(*instance.data())
    return model.objective_, model.restarts_


def multistart(whole, accuracy):
    alternate(whole.problem, whole.weights, n_restarts=10, random_state=0)


def test_the_new_set_extends_the_old_one_and_each_instance_has_a_best_known_value():
    old = [x for x in solver_problems(name="stable60") if x.digest is None]
    keys = [[(x.problem, x.n, x.p, repr(x.estimator)) for x in each] for each in (old, STABLE72)]
    assert keys[1][:60] == keys[0] and len(set(keys[1])) == 72
    assert all(np.isfinite(x.best_known) for x in STABLE72)
    assert {x.best_known for x in solver_problems(seeds=2) if x.seed} == {None}


@pytest.mark.slow
def test_the_best_known_values_are_of_the_programs_as_they_are_posed_now():
    gaps = np.array([fitted(x)[0] / x.best_known - 1 for x in STABLE72 if x.best_known])
    assert gaps.min() > -1e-4 and np.median(gaps) < 1e-4 and len(gaps) > 60


@pytest.mark.slow
@pytest.mark.parametrize("instance", STABLE72[60::3], ids=lambda x: x.problem)
def test_the_new_instances_have_several_local_solutions(instance):
    starts = fitted(instance, n_restarts=10, random_state=0)[1]
    found = starts["objective"][starts["kkt_residual"] <= 1e-5]
    assert found.max() > 1.01 * found.min() >= 1.01 * instance.best_known * (1 - 1e-4)


@pytest.mark.slow
def test_a_slower_method_with_a_better_objective_leads_the_report(tmp_path):
    instance = named("local-dwr-l1")
    usual, lowest = fitted(instance)[0], fitted(instance, n_restarts=10, random_state=0)[0]
    solvers = {"DUAL": "DUAL", "many <starts>": Method("many", multistart, "program")}
    result = compare(tmp_path, solvers=solvers, problems=[instance], **FITS)
    gaps = [usual / instance.best_known - 1, lowest / instance.best_known - 1]
    for table in (result.results, result.ranking, read_results(tmp_path)):
        assert table["objective_gap"].tolist() == pytest.approx(gaps, abs=1e-3)
    (finding,) = result.findings
    assert "DUAL ranks first, but many <starts> reaches a better objective" in finding
    page, tex = result.report.read_text("utf-8"), (tmp_path / "report.tex").read_text("utf-8")
    assert page.index("fastest method is not the best") < page.index("cases were verified")
    assert "fastest method is not" in tex and f"{usual:.5g}" in tex and f"{usual:.5g}" in page
    if shutil.which("pdflatex"):
        subprocess.run(["pdflatex", "-halt-on-error", "report.tex"], cwd=tmp_path, check=True)
        assert "quality.pdf" in (tmp_path / "report.log").read_text("latin-1")

    # The gaps follow the best that is known, even for rows that are not run again.
    modest = replace(instance, best_known=0.9 * usual)
    again = compare(tmp_path, solvers=solvers, problems=[modest], **FITS)
    assert again.results["objective_gap"].tolist() == pytest.approx([usual / lowest - 1, 0], 1e-3)
    assert "many <starts> beats the best known value of local-dwr-l1" in again.findings[1]


@pytest.mark.slow
def test_a_maximisation_is_judged_the_other_way_and_a_penalised_fit_not_at_all(tmp_path):
    problem, W = named("local-trim").data()
    turned = cp.Problem(cp.Maximize(-problem.objective.expr), problem.constraints)
    solvers = {"DUAL": "DUAL", "idle": Method("idle", lambda whole, accuracy: None, "program")}
    rows = compare(tmp_path, solvers=solvers, problems={"turned": (turned, W)}, **FITS).results
    best, start = rows["objective"]
    assert rows["objective_gap"].tolist() == pytest.approx([0, (best - start) / -best])
    options = {"solvers": ["GRADIENT", "DUAL"], "problems": ["dwr"], "sizes": [(40, 6)]}
    gaps = compare(tmp_path, **options, **FITS).results["objective_gap"]
    assert np.isnan(gaps[0]) and gaps[1] == 0


@pytest.mark.slow
def test_a_problem_that_a_solver_cannot_take_costs_it_only_coverage(tmp_path):
    solvers = {"DUAL": "DUAL", "OSQP": "OSQP", "no exp": Method("socp", interior, "socp")}
    options = {"problems": [named("hand-entropy"), named("hand-cap")], "solvers": solvers}
    options |= {"kinds": ["weight_step", "fit"], "repeats": 1, "progress": False}
    result = compare(tmp_path, **options)
    statuses = result.results.groupby("problem")["status"].agg(list)
    assert statuses["hand-entropy"] == ["ok"] * 2 + ["unsupported"] * 4
    assert "All 8 other cases were verified" in result.report.read_text("utf-8")
    common = result.summary.query("problem == 'hand-cap' and kind == 'fit'").set_index("entry")
    for rank_by in ("total_time", "solve_time", "cpu_time", "iterations"):
        ranking = compare(tmp_path, rank_by=rank_by, **options).ranking
        ranks = ranking.query("kind == 'fit'").set_index("entry")
        expected = common[rank_by.replace("total_time", "seconds")].sort_values()
        assert ranks["relative"].to_dict() == pytest.approx((expected / expected.min()).to_dict())
        assert ranks.index.tolist() == expected.index.tolist()
    assert ranks["coverage"].to_dict() == {"DUAL": 1, "OSQP": 0.5, "no exp": 0.5}
    assert ranks["compile_time"].to_dict() == pytest.approx(common["compile_time"].to_dict())
    assert (ranks["verified"] == 1).all() and (ranks["common"] == 1).all()

    # A solver that takes nothing has no rank, and leaves the others theirs.
    options["problems"].pop()
    ranks = compare(tmp_path, **options).ranking.query("kind == 'fit'")
    assert ranks["relative"].equals(pd.Series([1, np.nan, np.nan], ranks.index))
    with pytest.raises(ValueError, match="rank_by must be one of total_time"):
        compare(tmp_path, rank_by="speed", **options)


@pytest.mark.slow
def test_a_best_value_of_zero_gives_finite_gaps_and_is_not_beaten_by_rounding(tmp_path):
    perfect = [x for x in STABLE72 if x.best_known == 0 and x.problem.startswith("dwr")]
    result = compare(tmp_path, solvers=["DUAL"], problems=perfect, **FITS)
    gaps = result.results["objective_gap"]
    assert (gaps == 0).any() and 1 < gaps.max() <= 1e6 and not result.findings
    assert result.ranking["objective_gap"][0] == pytest.approx(
        (1 + gaps).prod() ** (1 / len(gaps)) - 1
    )
