"""Export steps, solve them with a program that knows nothing of ours, and rank its answers."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from stablecvx.solvers import check_answer, read_step
from stablecvx.studies import compare

TESTS = Path(__file__).parents[1]
EXPORT = ("export", "--problem", "stable60", "--size", "100x6", "--out", "steps", "--format")
COMPARE = ("compare", "--steps", "steps", "--solvers", "DUAL", "--repeats", 1, "--out", "out")


def solve_outside(steps="steps", answers="answers"):
    subprocess.run([sys.executable, "-I", TESTS / "outside_solver.py", steps, answers], check=True)


@pytest.mark.slow
def test_the_whole_trip(command):
    assert command(*EXPORT, "npz")[::2] == (0, "")
    index = pd.read_csv("steps/index.csv")
    assert len(index) == 28 and index["kind"].value_counts().tolist() == [14, 14]
    index = index[~index["problem"].str.contains("unscaled")]  # SCS takes seconds on these
    index.to_csv("steps/index.csv", index=False, encoding="utf-8-sig")
    solve_outside()
    paths = [Path("answers", name).with_suffix(".json") for name in index["file"]]
    answers = [json.loads(path.read_text()) for path in paths]
    for row, answer in zip(index.itertuples(), answers):
        step = read_step(f"steps/{row.file}")
        found = check_answer(step, answer["x"], answer["y"])
        assert found.verified and found.objective == pytest.approx(row.optimum, rel=1e-6)
        assert step.A.shape == (row.rows, row.variables)

    changed = [
        {**answers[0], "x": [1.01 * entry for entry in answers[0]["x"]], "seconds": 0},
        {**answers[1], "x": answers[1]["x"][1:]},
        {"status": "unsupported"},
        {**answers[3], "seconds": -1},
        {**answers[4], "seconds": 1e6},
        {**answers[5], "seconds": [0.25]},
    ]
    for path, answer in zip(paths, changed):
        path.write_text(json.dumps(answer), "utf-16")
    paths[6].write_text("{")
    paths[7].unlink()
    status, printed, _ = command(*COMPARE, "--answers", "mine=answers")
    assert status == 0 and "mine (reported)" in printed
    rows = pd.read_csv("out/summary.csv").query("reported")
    expected = ["wrong", "error", "unsupported", "error", "timeout", "verified", "error", "missing"]
    assert rows["outcome"].tolist() == expected + ["verified"] * (len(index) - 8)
    assert rows["seconds"].iloc[5] == 0.25
    assert "its times are its own word" in Path("out/report.html").read_text("utf-8")

    paths[0].write_text(json.dumps(answers[0]))
    assert command(*COMPARE, "--answers", "mine=answers", "--rank-by", "cpu_time")[0] == 0
    assert pd.read_csv("out/summary.csv").query("reported")["outcome"].iloc[0] == "verified"


@pytest.mark.slow
def test_mps_holds_only_the_quadratic_steps(command):
    status, _, warned = command(*EXPORT, "mps")
    index = pd.read_csv("steps/index.csv")
    assert status == 0 and f"Left out {28 - len(index)} of 28 steps" in warned
    assert sorted(x.name for x in Path("steps").glob("*.mps")) == sorted(index["file"])
    solve_outside()
    assert command(*COMPARE, "--answers", "answers")[0] == 0
    assert pd.read_csv("out/summary.csv").query("reported")["verified"].mean() > 0.7


@pytest.mark.slow
def test_a_released_folder_of_steps_is_still_checked(tmp_path):
    solve_outside(steps := TESTS / "fixtures" / "steps-v1", tmp_path / "answers")
    options = {"steps": steps, "answers": {"SCS": tmp_path / "answers"}, "progress": False}
    assert compare(tmp_path, solvers=[], **options).summary["verified"].tolist() == [True] * 2


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--answers", "."], "Give both"),
        (["--steps", ".", "--answers", "."], "has no index.csv"),
        (["--steps", TESTS / "fixtures" / "steps-v1", "--answers", "."], "has no answer to any"),
    ],
)
def test_the_wrong_folders_are_refused(command, flags, message):
    status, _, error = command("compare", *flags)
    assert status == 1 and message in error
