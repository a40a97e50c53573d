import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from functools import partial
from pathlib import Path

import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression

from stablecvx import CRLR, StableCVXError
from stablecvx.datasets import make_binary_selection_bias
from stablecvx.studies import Split, Study, read_results, reproduce
from stablecvx.studies.running import _executors

FIXTURES = Path(__file__).parents[1] / "fixtures"
SMALL = Study(
    "small",
    partial(Split.simulate, make_binary_selection_bias, tests=(0.1, 0.5, 0.9)),
    {"Logistic": LogisticRegression(), "CRLR": CRLR()},
    [{"n": 2000, "p": 10, "bias": 0.85}],
)


def numbers(results):
    return results[results["metric"] != "seconds"].reset_index(drop=True)


def small(folder, **options):
    return reproduce(SMALL, folder, quick=True, progress=False, **options)


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    return small(tmp_path_factory.mktemp("serial"))


def test_summary_and_report(serial):
    assert set(serial.results["status"]) == {"ok"}
    values = serial.results.query("method == 'CRLR' and metric == 'average'")["value"]
    row = serial.summary.query("method == 'CRLR' and metric == 'average'").iloc[0]
    assert (row["mean"], row["std_error"]) == pytest.approx((values.mean(), values.std() / 3**0.5))
    assert f"{row['mean']:.3f}" in serial.report.read_text("utf-8")


@pytest.mark.slow
def test_an_interrupted_run_resumes_with_the_same_numbers_on_two_processes(serial, tmp_path):
    whole = (serial.report.parent / "results.csv").read_bytes()
    (tmp_path / "results.csv").write_bytes(whole[: len(whole) // 2])
    resumed = small(tmp_path, jobs=2).results
    pd.testing.assert_frame_equal(numbers(resumed), numbers(serial.results), check_exact=True)
    kept = [table.query("seed == 0")["value"].tolist() for table in (resumed, serial.results)]
    assert kept[0] == kept[1]  # even the times, so that cell was not run again


@pytest.mark.parametrize("version", [1, 2])
def test_released_results_still_open(version):
    for study, column in ("reproduce", "value"), ("compare", "solve_time"):
        file = FIXTURES / f"{study}-v{version}.csv"
        assert read_results(file)[column].tolist() == pytest.approx(
            pd.read_csv(file)[column].tolist()
        )


@pytest.mark.slow
def test_a_released_study_and_its_report_are_kept_beside_a_new_one(tmp_path):
    stored = pd.read_csv(shutil.copy(FIXTURES / "reproduce-v1.csv", tmp_path / "results.csv"))
    (tmp_path / "report.html").write_text("<p>from the first release</p>")
    results = reproduce("crlr", tmp_path, quick=True, repeats=1, progress=False).results
    kept = read_results(tmp_path).query("format_version == 1")
    assert kept["value"].tolist() == pytest.approx(stored["value"].tolist())
    assert not set(kept["cell"]) & set(results["cell"])
    assert set(results["status"]) == {"ok"} and "CRLR, authors" in set(results["method"])
    assert "first release" in (tmp_path / "report.1.html").read_text()


@pytest.mark.parametrize(
    ("old", "new", "message"), [(b"\n3,", b"\n4,", "later"), (b"format_", b"", "not a stablecvx")]
)
def test_foreign_results_are_left_alone(serial, tmp_path, old, new, message):
    content = (serial.report.parent / "results.csv").read_bytes().replace(old, new)
    (tmp_path / "results.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        small(tmp_path)
    assert (tmp_path / "results.csv").read_bytes() == content


@pytest.mark.slow
def test_a_dask_cluster_survives_losing_a_worker(serial, tmp_path):
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, protocol="tcp", **local) as cluster:
        address = cluster.scheduler_address
        start = [sys.executable, "-m", "distributed.cli.dask_worker", address, "--nthreads=1"]
        start += ["--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        workers = [subprocess.Popen(start, stderr=subprocess.DEVNULL) for _ in range(2)]
        interrupted = threading.Event()

        def stop_one_while_both_work():
            for _ in range(6000):
                if all(worker.processing for worker in list(cluster.scheduler.workers.values())):
                    workers[0].kill()
                    return interrupted.set()
                time.sleep(0.01)

        try:
            cluster.wait_for_workers(2, timeout=90)
            threading.Thread(target=stop_one_while_both_work, daemon=True).start()
            result = small(tmp_path, scheduler=address)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert interrupted.is_set()
    pd.testing.assert_frame_equal(
        numbers(result.results), numbers(serial.results), check_exact=True
    )


class Fatal(LogisticRegression):
    def fit(self, X, y):
        os.kill(os.getpid(), signal.SIGTERM)


@pytest.mark.slow
def test_a_killed_worker_is_a_failed_row_and_takes_no_other_cell_with_it(serial, tmp_path):
    results = small(tmp_path, jobs=2, methods={"fatal": Fatal()}).results
    lost = results["method"] == "fatal"
    assert results["status"][lost].tolist() == ["crashed"] * 3
    pd.testing.assert_frame_equal(numbers(results[~lost]), numbers(serial.results))


@pytest.mark.slow
def test_a_cluster_that_loses_every_worker_ends_the_run_ready_to_resume(
    serial, tmp_path, monkeypatch
):
    distributed = pytest.importorskip("distributed")
    monkeypatch.setattr(_executors, "_GRACE_SECONDS", 1)
    local = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, protocol="tcp", **local) as cluster:
        start = [sys.executable, "-m", "distributed.cli.dask_worker", cluster.scheduler_address]
        start += ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1"]
        worker = subprocess.Popen(start, stderr=subprocess.DEVNULL)
        try:
            cluster.wait_for_workers(1, timeout=90)
            with pytest.raises(StableCVXError, match="no workers left. Run again"):
                small(tmp_path, scheduler=cluster.scheduler_address, methods={"fatal": Fatal()})
        finally:
            worker.kill()
            worker.wait()
    pd.testing.assert_frame_equal(numbers(small(tmp_path).results), numbers(serial.results))


@pytest.mark.slow
def test_an_unreachable_scheduler(tmp_path):
    pytest.importorskip("distributed")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # ours, and not listening
        with pytest.raises(StableCVXError, match="Cannot reach"):
            small(tmp_path, scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")


def test_the_real_study_needs_its_files(command, tmp_path):
    status, _, error = command("reproduce", "real", "--data", tmp_path)
    assert status == 1 and "kc_house_data.csv was not found" in error


@pytest.mark.slow
def test_the_quick_real_study_scores_only_unseen_environments(public_data, tmp_path):
    results = reproduce("real", tmp_path, quick=True, data=public_data, progress=False).results
    assert set(results["status"]) == {"ok"}
    houses = results[results["problem"] == "King County, price"]
    assert set(houses["environment"]) == {"", *(f"{y}-{y + 19}" for y in range(1920, 2001, 20))}
