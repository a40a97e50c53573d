import gc
import os
from pathlib import Path

import matplotlib
import pytest
from threadpoolctl import threadpool_limits

from stablecvx.cli import main

matplotlib.use("Agg")


@pytest.fixture(autouse=True, scope="session")
def _one_thread_for_each_worker():
    threads = 1 if "PYTEST_XDIST_WORKER" in os.environ else None
    if threads:
        os.environ["OMP_NUM_THREADS"] = "1"  # for the processes that a test starts
    with threadpool_limits(threads):
        yield


def pytest_collection_finish():
    gc.freeze()  # or each full collection of garbage walks through every imported library


@pytest.fixture(scope="session")
def public_data():
    if not os.environ.get("STABLECVX_DATA"):
        pytest.skip("STABLECVX_DATA does not name the folder of public data sets")
    return Path(os.environ["STABLECVX_DATA"]).resolve()


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder; returns its status, output and error output."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
