import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import own_solvers
import pandas as pd
import psutil
import pytest
from oracles import uncentred
from own_solvers import PlainSCS, interior

from stablecvx import CRLR, DWR, __version__, alternate
from stablecvx._engine.solvers import _routes
from stablecvx.about import TEST_SETS
from stablecvx.solvers import Answer, Method, register_solver
from stablecvx.studies import compare, read_results, solver_problems
from stablecvx.studies.running import isolated

SMALL = {"problems": ["dwr"], "sizes": [(60, 6)], "repeats": 1, "progress": False}
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def _empty_registry(monkeypatch):
    monkeypatch.setattr(_routes, "_REGISTERED", {})


@pytest.mark.slow
def test_claimed_is_not_verified_and_a_missing_solver_is_a_row(tmp_path):
    options = {**SMALL, "solvers": ["dual", "SCS", "XPRESS"], "accuracies": [1e-9, 1e-2]}
    result = compare(tmp_path, kinds=["weight_step"], **options)
    table = result.summary.set_index(["solver", "accuracy"])
    assert table.loc[[("DUAL", 1e-9), ("SCS", 1e-9)], "verified"].all()
    assert table.loc[("SCS", 1e-2), ["claimed", "verified"]].tolist() == [True, False]
    assert table.loc[("SCS", 1e-9), "compile_time"] > 0 == table.loc[("DUAL", 1e-9), "compile_time"]
    assert set(table.loc["XPRESS", "status"]) == {"missing"}
    assert "cvxpy" in result.report.read_text("utf-8")
    assert compare(tmp_path, kinds=["weight_step"], **options).results.equals(result.results)


LIAR = "liar <b> & 100%"


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    def liar(problem, accuracy, start):
        found = interior(problem, accuracy, start)
        return Answer(0.9 * np.array(found.x), found.y)

    entries = {"mine": PlainSCS(), "plain": "OSQP", "rough": ("OSQP", {"polishing": False})}
    entries |= {"DUAL": "DUAL", LIAR: Method("liar", liar, "socp")}
    options = {**SMALL, "sizes": [(40, 6), (60, 6), (80, 6)], "repeats": 2, "time_limit": 50}
    options |= {"kinds": ["weight_step"], "accuracies": ["low", "high"]}
    return compare(tmp_path_factory.mktemp("labelled"), solvers=entries, **options)


@pytest.mark.slow
def test_rows_say_what_each_solver_was_given_and_what_it_did(labelled):
    rows = labelled.results.query("level == 'high' and n == 60").set_index(["solver", "repeat"])
    plain, rough = rows.loc["plain", 0], rows.loc["rough", 0]
    assert [json.loads(x["settings"])["polishing"] for x in (plain, rough)] == [True, False]
    assert json.loads(rough["settings"])["eps_abs"] == rough["accuracy"] >= 1e-9
    assert plain["dual_residual"] < 1e-3 * rough["dual_residual"] and plain["qps_per_step"] > 1
    assert (rows["cpu_time"] > 0).all() and rows.loc["mine", "solver_name"][0] == "PLAIN_SCS"
    # A repeat starts from cold again, so it takes just as many iterations.
    assert rows.loc["mine", "iterations"][1] == rows.loc["mine", "iterations"][0] > 25


@pytest.mark.slow
def test_the_ranking_charges_a_wrong_answer_the_time_limit(labelled):
    ranking = labelled.ranking.query("level == 'high'").set_index("entry")
    times = labelled.summary.query("level == 'high' and solver == 'plain'")["seconds"]
    assert ranking.loc["plain", "seconds"] == pytest.approx(np.prod(times + 0.01) ** (1 / 3) - 0.01)
    assert ranking.index[-1] == LIAR and ranking.loc[LIAR, "seconds"] == pytest.approx(50)
    assert ranking[["verified", "wrong"]].to_numpy().tolist() == [[1, 0]] * 4 + [[0, 1]]


@pytest.mark.slow
def test_the_report_opens_with_the_failures_and_keeps_labels_as_text(labelled):
    page, folder = labelled.report.read_text("utf-8"), labelled.report.parent
    assert page.index("6 of 30 cases were not verified") < page.index("liar &lt;b&gt;")
    assert page.index("liar &lt;b&gt;") < page.index("Ranking") and "<b>" not in page
    assert (folder / "profile-weight_step.pdf").read_bytes().startswith(b"%PDF")
    assert r"\& 100\%" in (folder / "report.tex").read_text("utf-8")
    if shutil.which("pdflatex"):
        subprocess.run(["pdflatex", "-halt-on-error", "report.tex"], cwd=folder, check=True)


@pytest.mark.slow
def test_an_estimators_options_reach_the_timed_solver_and_cold_fits_are_an_axis(tmp_path):
    model = DWR(solver="OSQP", solver_options={"max_iter": 40_000})
    options = {"solvers": ["DUAL", "OSQP"], "warm_starts": [True, False], "repeats": 1}
    problems = {"mine": (model, *uncentred("dwr"))}
    summary = compare(tmp_path, problems=problems, progress=False, **options).summary
    assert summary["verified"].all() and summary["kind"].tolist().count("weight_step") == 2
    limits = summary.query("kind != 'beta_step'").groupby("solver")["settings"]
    found = {name: {json.loads(x)["max_iter"] for x in each} for name, each in limits}
    assert found == {"DUAL": {3000}, "OSQP": {40_000}}
    iterations = summary.query("kind == 'fit'").set_index("entry")["iterations"]
    assert all(iterations[f"{name}, cold"] > iterations[name] for name in ("DUAL", "OSQP"))


@pytest.mark.slow
def test_a_changed_option_or_function_is_run_again(tmp_path):
    def iterations(solver):
        found = compare(tmp_path, solvers={"mine": solver}, kinds=["beta_step"], **SMALL)
        return found.results["iterations"].item()

    def counting(problem, accuracy, start, count=1):
        return Answer(interior(problem, accuracy, start).x, iterations=count)

    register_solver("counting", counting)
    assert [iterations("counting"), iterations(("counting", {"count": 2}))] == [1, 2]
    register_solver("counting", lambda *arguments: counting(*arguments, count=3))
    assert iterations("counting") == 3


def on_weight_steps(action):
    def function(problem, accuracy, start):
        if len(problem.soc) > 1 and len(problem.q) > 60:  # and not the warm-up's
            action()
        return interior(problem, accuracy, start)

    return Method("odd", function, "socp")


@pytest.mark.slow
def test_the_time_limit_is_for_each_solve_and_a_cell_can_be_retried(tmp_path):
    marker = tmp_path / "hang"
    marker.touch()
    solver = on_weight_steps(lambda: time.sleep(600 * marker.exists()))
    options = {**SMALL, "solvers": [solver], "kinds": ["beta_step", "weight_step"]}
    assert compare(tmp_path, time_limit=1, **options).summary["outcome"].tolist() == [
        *("verified", "timeout")  # starting a process takes longer than this limit
    ]
    marker.unlink()
    assert compare(tmp_path, retry_failed=True, **options).summary["verified"].all()


@pytest.mark.slow
def test_the_memory_limit_counts_children_and_ends_them(tmp_path):
    record = tmp_path / "pid"
    code = f"import os, time; open({str(record)!r}, 'w').write(str(os.getpid())); "
    code += "block = b'x' * 10**9; time.sleep(600)"
    solver = on_weight_steps(lambda: subprocess.run([sys.executable, "-c", code]))
    options = {"solvers": [solver], "kinds": ["beta_step", "weight_step"], "memory_limit": 0.8}
    assert compare(tmp_path, **options, **SMALL).summary["status"].tolist() == ["ok", "memory"]
    for _ in range(100):
        try:
            if psutil.Process(int(record.read_text())).status() == psutil.STATUS_ZOMBIE:
                return
        except psutil.NoSuchProcess:
            return
        time.sleep(0.1)
    pytest.fail("the solver's own process was left running")


@pytest.mark.slow
def test_a_crash_ends_one_kind_and_no_other(tmp_path):
    solver = on_weight_steps(lambda: os._exit(7))
    summary = compare(tmp_path, solvers=[solver], **SMALL).summary
    assert summary["status"].tolist() == ["ok", "crashed", "crashed"]
    assert "code 7" in summary["message"][1]


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.slow
def test_a_released_comparison_opens_whole_and_is_not_ranked_with_a_new_one(version, tmp_path):
    stored = pd.read_csv(
        shutil.copy(FIXTURES / f"compare-v{version}.csv", tmp_path / "results.csv")
    )
    options = {"problems": ["crlr"], "sizes": [(100, 4)], "repeats": 1, "progress": False}
    if __version__ in stored["machine"][0]:  # this release would rightly reuse those very rows
        options["sizes"] = [(90, 4)]
    results = compare(tmp_path, solvers=["DUAL"], **options).results
    assert results["machine"].str.contains(f"stablecvx {__version__}").tolist() == [True] * 3
    kept = read_results(tmp_path)
    assert kept["format_version"].tolist() == [version] * 3 + [3] * 3
    for column in ("accuracy", "solve_time", "objective", "machine"):
        assert kept[column].head(3).tolist() == pytest.approx(stored[column].tolist())


def test_a_solvers_standard_input_is_not_the_pipe_from_its_parent():
    def looks():
        yield os.path.samestat(os.fstat(0), os.stat(os.devnull))

    assert list(isolated(looks, 8)) == [True]


def test_the_larger_test_set_adds_programs_in_plain_cvxpy(monkeypatch):
    monkeypatch.delenv("STABLECVX_DATA", raising=False)
    names = [[(x.problem, x.n) for x in solver_problems(name=name)] for name in TEST_SETS]
    assert names[1][:48] == names[0] and len(set(names[1])) == 60
    for each in solver_problems(name="stable60")[48::2]:
        problem, W = each.data()
        result = alternate(problem, W)
        assert (result.solver, result.certificate.scope) == ("DUAL", "local")
        assert problem.constraints[0].dual_value > 0 and W.size == each.n


def test_the_test_set(monkeypatch):
    monkeypatch.delenv("STABLECVX_DATA", raising=False)
    instances = solver_problems()
    assert (
        len({(x.problem, x.n, x.p) for x in instances}) == 48 == len(solver_problems(seeds=2)) / 2
    )
    for each in instances:
        X, y = each.data()
        assert X.shape == (each.n, each.p) and np.array_equal(X, each.data()[0])
        assert ("wide" in each.problem) == (each.p * (each.p - 1) / 2 > each.n)
        assert ("unscaled" in each.problem) == (X.std(0).max() > 1000 * X.std(0).min())
        assert isinstance(each.estimator, CRLR) == (set(y) == {0, 1})
    first, second = solver_problems(seeds=2)[:2]
    assert not np.array_equal(first.data()[0], second.data()[0])


def test_the_test_set_takes_the_public_files_that_are_present(public_data, tmp_path):
    assert len(solver_problems(public_data)) == 55
    shutil.copy(public_data / "student" / "student-por.csv", tmp_path)
    assert [each.problem for each in solver_problems(tmp_path)[48:]] == ["dwr-student"]


@pytest.mark.slow
def test_dual_is_verified_on_the_whole_test_set(tmp_path):
    options = {"solvers": ["DUAL"], "repeats": 1, "progress": False}
    high = compare(tmp_path, problems=["stable60"], accuracies=["high"], **options).summary
    assert high["verified"].all() and len(high) >= 3 * 60
    small = compare(tmp_path, problems=["stable60"], sizes=[(100, 6)], **options).summary
    assert small["verified"].all() and set(small["level"]) == {"low", "high"}


@pytest.mark.slow
def test_the_command_takes_labels_options_and_import_paths(command, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "my_admm.py").write_text(own_solvers.ADMM, "utf-8")
    flags = ["--solvers", "my_admm:admm", "mine=own_solvers:PlainSCS", "--jobs", 2, "--seeds", 2]
    flags += ["--entry", "rough=OSQP", "polishing=false", "--problems", "dwr", "--sizes", "60x6"]
    assert command("compare", *flags, "--kinds", "beta_step", "--repeats", 1)[0] == 0
    results = read_results("results/compare")
    assert results["verified"].all() and results["objective"].round(5).nunique() == 2
    assert set(results["solver"]) == {"ADMM", "mine", "rough"}
    assert '"polishing": false' in results.query("solver == 'rough'")["settings"].iloc[0]
    assert "Unknown solver" in command("compare", "--solvers", "simplex")[2]
    assert "Cannot import" in command("compare", "--solvers", "absent:solver")[2]
    assert "Two entries" in command("compare", "--solvers", "a=OSQP", "a=SCS")[2]


@pytest.mark.slow
def test_the_command_on_a_table_and_scaling_needs_three_sizes(command, tmp_path):
    X, y = uncentred("crlr")
    rows = [",".join(map(str, [*row, label])) for row, label in zip(X, y)]
    (tmp_path / "t.csv").write_text("\n".join(["a,b,c,y", *rows]))
    status, output, _ = command("compare", "t.csv", "--target", "y", "--solvers", "DUAL", "--quick")
    assert status == 0 and output.count("True") == 6
    folder = tmp_path / "results" / "compare"
    assert (folder / "convergence.png").exists() and not (folder / "scaling.png").exists()
    sizes = ["--sizes", "40x6", "60x6", "80x6", "--kinds", "fit"]
    assert command("compare", "--solvers", "DUAL", "--quick", *sizes)[0] == 0
    assert (folder / "scaling.pdf").exists()
