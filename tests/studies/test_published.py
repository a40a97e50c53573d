"""The published figures, and what a study writes for a paper."""

import shutil
import subprocess
from functools import partial

import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression

import stablecvx
from stablecvx.datasets import make_collinear
from stablecvx.reporting import plot_curves, plot_methods
from stablecvx.studies import Split, Study, published, reproduce
from stablecvx.studies.reproduction._plan import plan

needs_latex = pytest.mark.skipif(not shutil.which("pdflatex"), reason="LaTeX is not installed")


@pytest.fixture(scope="module")
def dwr(tmp_path_factory):
    options = {"quick": True, "repeats": 2, "progress": False}
    mine = {"methods": {"mine": LinearRegression()}, "settings": [{"n": 200, "p": 6}]}
    return reproduce("dwr", tmp_path_factory.mktemp("dwr"), **options, **mine)


def compiled(file):
    command = [
        "pdflatex",
        "-halt-on-error",
        "-interaction=batchmode",
        "-no-shell-escape",
        file.name,
    ]
    return subprocess.run(command, cwd=file.parent).returncode == 0


def test_the_published_figures_are_whole_and_credited():
    table = published()
    assert table.groupby("paper").size()[["DWR", "DGBR"]].tolist() == [7 * 5 * 4, 13 * 4 * 2]
    assert table[["citation", "source", "provenance", "value"]].notna().all(axis=None)
    centre = table.query("method == 'DWR' and n == 2000 and p == 10 and bias == 1.7")
    assert centre["value"].tolist() == [0.581, 0.077, 0.473, 0.012]


@pytest.mark.parametrize(("study", "paper"), [("dwr", "DWR"), ("crlr", "DGBR"), ("srdo", "SRDO")])
def test_each_published_setting_is_in_the_grid(study, paper, monkeypatch):
    monkeypatch.delenv("STABLECVX_DATA", raising=False)
    cases = [case for case in plan(study, False, None, None, None, None) if case.source]
    grid = {(case.source[1], *map(case.labels.get, ("n", "p", "bias"))) for case in cases}
    rows = published().query("paper == @paper and problem != 'King County'")
    assert grid == set(rows[["problem", "n", "p", "bias"]].itertuples(index=False, name=None))


@pytest.mark.slow
def test_an_added_method_meets_the_same_data_in_every_setting(dwr):
    assert set(dwr.results["status"]) == {"ok"}
    rows = dwr.results.query("metric != 'seconds'")
    ours, mine = (rows[rows["method"] == name] for name in ("OLS", "mine"))
    assert {"DWR, authors", "DWR", "mine"} <= set(dwr.published["method"])
    assert mine["value"].tolist() == ours["value"].tolist() and set(mine["n"]) == {2000, 200}


@pytest.mark.slow
def test_the_report_and_its_figures(dwr):
    report, folder = dwr.report.read_text("utf-8"), dwr.report.parent
    for text in ("0.581", "best fit", "cannot be rerun", "Your setting", stablecvx.__version__):
        assert text in report
    pictures = list(folder.glob("*.png"))
    assert len(pictures) == 5
    assert all(each.with_suffix(".pdf").read_bytes().startswith(b"%PDF") for each in pictures)


@pytest.mark.slow
def test_the_command_prints_the_published_table(command, monkeypatch):
    monkeypatch.delenv("STABLECVX_DATA", raising=False)
    status, output, error = command("reproduce", "srdo", "--quick", "--repeats", 1)
    assert status == 0 and "failed" not in error
    assert "2.544" in output and "SRDO, authors" in output and "too few seeds" in output


@pytest.mark.slow
@needs_latex
def test_the_tables_compile(dwr):
    assert compiled(dwr.report.parent / "dwr.tex")


@needs_latex
@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.slow
def test_names_stay_text(tmp_path):
    names = [r"\undefined{a}_b & 5% #1 ~^", "[x] $y$ <b>", "*λ é 模型"]
    draw = partial(Split.simulate, make_collinear, n=40, p=4, bias=0.5, tests=(0.0, 0.5))
    study = Study("a_b", draw, dict.fromkeys(names, LinearRegression()), repeats=1)
    assert "$y$ &lt;b&gt;" in reproduce(study, tmp_path, progress=False).report.read_text("utf-8")
    assert compiled(tmp_path / "a_b.tex")
    assert r"\_b \& 5\% \#1" in (tmp_path / "a_b.tex").read_text("utf-8")


def test_curves_have_bands_and_leave_the_gap():
    rates = ["2", "-3", "1.3", "-1.3"]
    rows = pd.DataFrame(
        {"method": "a", "environment": rates, "mean": [4, 1, 3, 2], "std_error": 0.5}
    )
    ax = plot_curves(rows, gap=(-1, 1))
    assert [line.get_xydata().tolist() for line in ax.lines] == [
        [[-3, 1], [-1.3, 2]],
        [[1.3, 3], [2, 4]],
    ]
    heights = [band.get_paths()[0].vertices[:, 1] for band in ax.collections]
    assert [(each.min(), each.max()) for each in heights] == [(0.5, 2.5), (2.5, 4.5)]


@pytest.mark.slow
def test_bars_need_a_single_setting(dwr):
    rows = dwr.summary.query("n == 200 and metric == 'average'")
    bars = plot_methods(rows, ["average"]).patches
    assert [bar.get_width() for bar in bars] == rows["mean"].tolist()
    with pytest.raises(ValueError, match="single setting"):
        plot_methods(dwr.summary)
