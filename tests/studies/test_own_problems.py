"""`compare`, `export_step` and the command take a CVXPY problem with its weights."""

import sys

import by_hand
import cvxpy as cp
import numpy as np
import pytest
from oracles import uncentred

from stablecvx import alternate
from stablecvx.solvers import export_step
from stablecvx.studies import compare, read_results

X, y = uncentred("dwr")
OPTIONS = {"solvers": ["DUAL", "CLARABEL"], "repeats": 1, "progress": False}


@pytest.mark.slow
def test_a_comparison_checks_both_steps_and_the_fit_and_resumes(tmp_path):
    problem, W = by_hand.build("cap", X, y)
    first = compare(tmp_path, problems={"mine": (problem, W)}, **OPTIONS)
    assert W.value is None
    assert len(first.summary) == 6 and first.summary["verified"].all()
    assert first.summary[["problem", "n", "p"]].drop_duplicates().values.tolist() == [
        ["mine", 60, 3]
    ]
    fits = first.summary.query("kind == 'fit'")["objective"].to_numpy()
    assert fits == pytest.approx(alternate(problem, W).objective, rel=1e-6)
    again = compare(tmp_path, problems={"mine": by_hand.build("cap", X, y)}, **OPTIONS)
    assert again.results.equals(first.results)
    changed = compare(tmp_path, problems={"mine": by_hand.build("cap", X, 2 * y)}, **OPTIONS)
    assert changed.summary.query("kind == 'fit'")["objective"].to_numpy() == pytest.approx(4 * fits)


@pytest.mark.slow
def test_a_problem_in_the_weights_alone_has_no_beta_step(tmp_path):
    problem, W = by_hand.build("readme", X, y)
    least = cp.Problem(cp.Minimize(cp.sum_squares(W)), problem.constraints)
    summary = compare(tmp_path, problems={"least": (least, W)}, **OPTIONS).summary
    assert set(summary["kind"]) == {"weight_step", "fit"} and summary["verified"].all()


def test_what_is_not_a_problem_is_refused_before_anything_runs(tmp_path):
    problem, W = by_hand.build("readme", X, y)
    for problems, message in [
        ({"mine": problem}, r"pair \(problem, W\)"),
        ({"mine": (W, problem)}, "must be a cvxpy.Problem"),
        ({"mine": (problem, cp.Variable(60))}, "not in the problem"),
        ([(problem, W)], "by name"),
    ]:
        with pytest.raises(ValueError, match=message):
            compare(tmp_path, problems=problems, **OPTIONS)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("kind", ["weight_step", "beta_step"])
def test_a_pair_exports_the_step_at_its_values_or_at_the_start(tmp_path, kind):
    def arrays(step, **options):
        export_step(step, tmp_path / "step.npz", **options)
        with np.load(tmp_path / "step.npz") as file:
            return np.concatenate([file[name] for name in ("q", "b", "A_data", "P_data")])

    problem, W = by_hand.build("cap", X, y)
    at_start = arrays((problem, W), kind=kind)
    assert W.value is None
    start = alternate(problem, W, scheme="two_stage")
    assert at_start == pytest.approx(arrays(getattr(start, kind)()), abs=1e-9)
    answer = alternate(problem, W)
    at_answer = arrays((problem, W), kind=kind)
    assert at_answer == pytest.approx(arrays(getattr(answer, kind)()), abs=1e-9)
    with pytest.raises(ValueError, match=r"give the pair \(problem, W\)"):
        export_step(problem, tmp_path / "whole.npz")
    with pytest.raises(ValueError, match="kind chooses"):
        export_step((problem, W), tmp_path / "whole.npz", kind="fit")


@pytest.mark.slow
def test_the_command_takes_an_import_path(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_problems.py").write_text(
        "import by_hand, oracles\n"
        "def capped():\n"
        "    return by_hand.build('cap', *oracles.uncentred('dwr'))\n"
        "pair, number = capped(), 3\n"
    )
    flags = "--solvers", "DUAL", "--kinds", "fit", "--repeats", 1, "--out", "results"
    assert (
        command("compare", "--problems", "my_problems:capped", "my_problems:pair", *flags)[0] == 0
    )
    results = read_results(tmp_path / "results")
    assert results["problem"].tolist() == ["my_problems:capped", "my_problems:pair"]
    expected = alternate(*by_hand.build("cap", X, y)).objective
    assert results["objective"].to_numpy() == pytest.approx(expected)
    assert command("export", "--problem", "my_problems:pair", "--out", "step.cbf")[0] == 0
    assert "W is x" in (tmp_path / "step.cbf").read_text()
    status, _, error = command("export", "--problem", "my_problems:number", "--out", "other.cbf")
    assert status != 0 and "must be a pair (problem, W)" in error
