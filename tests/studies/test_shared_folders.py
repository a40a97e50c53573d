"""Two runs in one folder, and users' text in a study's figures."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression

from stablecvx.studies import Split, Study, read_results, reproduce


def draw(seed, n):
    X = np.random.default_rng(seed).normal(size=(n, 2))
    time.sleep(0.05)  # long enough for two runs to meet
    return Split(X, X[:, 0], X, X[:, 0] + 1, np.tile([0.0, 1.0], n // 2))


def study(text="shift"):
    return Study("mine", draw, {text: LinearRegression()}, [{"n": 20}], repeats=4, shift=text)


def test_two_runs_in_one_folder_write_each_cell_once(tmp_path, monkeypatch):
    alone = reproduce(study(), tmp_path / "alone")
    monkeypatch.setattr("stablecvx.studies.reproduction._report.figures", lambda *_: [])
    with ThreadPoolExecutor(2) as pool:
        found = list(pool.map(lambda _: reproduce(study(), tmp_path / "both"), range(2)))
    assert len(pd.read_csv(tmp_path / "both/results.csv")) == len(read_results(tmp_path / "alone"))
    pd.testing.assert_frame_equal(found[0].summary, found[1].summary)
    assert len(found[0].summary) == len(alone.summary)


def test_cells_that_were_written_twice_are_read_once(tmp_path):
    reproduce(study(), tmp_path)
    whole, file = read_results(tmp_path), tmp_path / "results.csv"
    header, *rows = file.read_bytes().splitlines(keepends=True)
    each = len(rows) // 4
    file.write_bytes(b"".join([header, *rows[:each], *rows, *rows[each : 3 * each]]))
    pd.testing.assert_frame_equal(read_results(tmp_path), whole)


def test_dollar_signs_in_labels_are_not_mathematics(tmp_path):
    text = r"US$ 5% to \frac AU$"
    assert set(reproduce(study(text), tmp_path).summary["method"]) == {text}
