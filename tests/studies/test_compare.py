import pytest
from oracles import uncentred

from stablecvx import DWR
from stablecvx.studies import compare

SMALL = {"problems": ["dwr"], "sizes": [(60, 6)], "repeats": 1, "progress": False}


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


@pytest.mark.parametrize(
    ("limit", "status"), [({"time_limit": 0.05}, "timeout"), ({"memory_limit": 0.02}, "memory")]
)
def test_limits_end_a_cell_and_it_can_be_retried(tmp_path, limit, status):
    options = {**SMALL, "solvers": ["DUAL"], "kinds": ["fit"]}
    assert compare(tmp_path, **options, **limit).summary["status"].tolist() == [status]
    if status == "timeout":
        assert compare(tmp_path, **options, retry_failed=True).summary["verified"].tolist() == [
            True
        ]


def test_a_crash_on_the_users_problem_is_a_row(tmp_path):
    def crash(W, beta):
        import os

        os._exit(7)

    problems = {"mine": (DWR(constraints=crash), *uncentred("dwr"))}
    result = compare(tmp_path, problems=problems, solvers=["CLARABEL"], progress=False)
    assert set(result.summary["status"]) == {"crashed"}


def test_the_command_on_a_table(command, tmp_path):
    X, y = uncentred("crlr")
    rows = [",".join(map(str, [*row, label])) for row, label in zip(X, y)]
    (tmp_path / "t.csv").write_text("\n".join(["a,b,c,y", *rows]))
    status, output, _ = command("compare", "t.csv", "--target", "y", "--solvers", "DUAL", "--quick")
    assert status == 0 and output.count("True") == 6
    assert {"scaling.png", "convergence.png"} < {
        file.name for file in tmp_path.glob("results/compare/*")
    }
    assert "Unknown solver" in command("compare", "--solvers", "simplex")[2]
