import socket
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from oracles import uncentred
from scipy.optimize import minimize
from sklearn.preprocessing import scale

from stablecvx import StableCVXError
from stablecvx.studies import CorrelatedLassoCV, _experiments, baseline, read_results, reproduce


def numbers(results):
    return results[results["metric"] != "seconds"].reset_index(drop=True)


def crlr(folder, **options):
    return reproduce("crlr", folder, quick=True, progress=False, **{"repeats": 3, **options})


@pytest.fixture(scope="module")
def serial(tmp_path_factory):
    return crlr(tmp_path_factory.mktemp("serial"))


def test_summary_and_report(serial):
    assert set(serial.results["status"]) == {"ok"}
    values = serial.results.query("method == 'CRLR' and metric == 'average'")["value"]
    row = serial.summary.query("method == 'CRLR' and metric == 'average'").iloc[0]
    assert (row["mean"], row["std_error"]) == pytest.approx((values.mean(), values.std() / 3**0.5))
    assert f"{row['mean']:.3f}" in serial.report.read_text("utf-8")


def test_an_interrupted_run_resumes_with_the_same_numbers_on_two_processes(serial, tmp_path):
    whole = (serial.report.parent / "results.csv").read_bytes()
    (tmp_path / "results.csv").write_bytes(whole[: len(whole) // 2])
    resumed = crlr(tmp_path, jobs=2).results
    pd.testing.assert_frame_equal(numbers(resumed), numbers(serial.results), check_exact=True)
    kept = [table.query("seed == 0")["value"].tolist() for table in (resumed, serial.results)]
    assert kept[0] == kept[1]  # even the times, so that cell was not run again


def test_a_failing_method_is_a_row(tmp_path, monkeypatch):
    monkeypatch.setattr(_experiments, "_CRLR", ("Logistic", "=Nonsense"))
    failed = crlr(tmp_path, repeats=1).results.query("status != 'ok'")
    assert failed["method"].tolist() == ["=Nonsense"]
    assert "Unknown baseline" in failed["message"].iloc[0]
    assert ",'=Nonsense" in (tmp_path / "results.csv").read_text("utf-8")


def test_version_1_results_still_open():
    for study, column in ("reproduce", "value"), ("compare", "solve_time"):
        file = Path(__file__).parents[1] / "fixtures" / f"{study}-v1.csv"
        assert read_results(file)[column].tolist() == pytest.approx(
            pd.read_csv(file)[column].tolist()
        )


@pytest.mark.parametrize(
    ("old", "new", "message"), [(b"\n1,", b"\n2,", "later"), (b"format_", b"", "not a stablecvx")]
)
def test_foreign_results_are_left_alone(serial, tmp_path, old, new, message):
    content = (serial.report.parent / "results.csv").read_bytes().replace(old, new)
    (tmp_path / "results.csv").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        crlr(tmp_path)
    assert (tmp_path / "results.csv").read_bytes() == content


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
            result = crlr(tmp_path, scheduler=address)
        finally:
            for worker in workers:
                worker.kill()
                worker.wait()
    assert interrupted.is_set()
    pd.testing.assert_frame_equal(
        numbers(result.results), numbers(serial.results), check_exact=True
    )


def test_an_unreachable_scheduler(tmp_path):
    pytest.importorskip("distributed")
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))  # ours, and not listening
        with pytest.raises(StableCVXError, match="Cannot reach"):
            crlr(tmp_path, scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")


@pytest.mark.parametrize("study", ["dwr", "srdo"])
def test_the_command(command, study):
    status, output, _ = command("reproduce", study, "--quick", "--repeats", 1, "--out", "here")
    assert status == 0 and "IILasso" in output
    assert set(read_results("here")["status"]) == {"ok"}
    assert list(Path("here").glob("*.png"))


def test_the_real_study_needs_its_files(command, tmp_path):
    status, _, error = command("reproduce", "real", "--data", tmp_path)
    assert status == 1 and "kc_house_data.csv was not found" in error


@pytest.mark.parametrize("kind", ["iilasso", "ulasso"])
def test_correlated_lassos_minimise_their_objective(kind):
    X, y = uncentred("dwr", 200)
    X, y = scale(X), y - y.mean()
    r = np.abs(np.corrcoef(X.T) - np.eye(3))

    def objective(b):
        extra = (
            np.abs(b) @ (r / (1 - r)) @ np.abs(b)
            if kind == "iilasso"
            else b @ (r**2 + np.eye(3)) @ b
        )
        return np.mean((y - X @ b) ** 2) / 2 + 0.1 * (np.abs(b).sum() + extra)

    beta = CorrelatedLassoCV(kind, lambdas=[0.1], alphas=[2.0]).fit(X, y).coef_
    assert (
        objective(beta)
        <= minimize(objective, np.ones(3), method="Nelder-Mead", tol=1e-12).fun + 1e-10
    )


def test_the_l1_logistic_baseline_is_sparse():
    X, y = uncentred("crlr", 100)
    model = baseline("Logistic L1").estimator.set_params(C=0.08).fit(X, y)
    assert 0 < np.count_nonzero(model.coef_) < 3


def test_the_quick_real_study_scores_only_unseen_environments(public_data, tmp_path):
    results = reproduce("real", tmp_path, quick=True, data=public_data, progress=False).results
    assert set(results["status"]) == {"ok"}
    houses = results[results["problem"] == "King County, price"]
    assert set(houses["environment"]) == {"", *(f"{y}-{y + 19}" for y in range(1920, 2001, 20))}
