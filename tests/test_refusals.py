"""Work that cannot be done is refused before it starts, and work that is stopped leaves nothing."""

import errno
import os
import signal
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from stablecvx import CRLRCV, DWR, DWRCV, ConfounderBalancer, StableSelector
from stablecvx.baselines import AuthorsCRLR, AuthorsDGBR, AuthorsDWR, AuthorsGBR
from stablecvx.diagnostics import correlations
from stablecvx.studies import reproduce
from stablecvx.weighting import causal_contributions

posix = pytest.mark.skipif(os.name != "posix", reason="it needs flock and signals")


@pytest.fixture
def peak_bytes(monkeypatch):
    """On a machine of 4 GB. Returns a function that gives the most memory used so far."""
    monkeypatch.setattr("stablecvx._common._limits.memory_limit", lambda: 4e9)
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


MODELS = [DWR(), DWRCV(), CRLRCV(), StableSelector(), ConfounderBalancer()]
MODELS += [AuthorsDWR(), AuthorsCRLR(), AuthorsGBR(), AuthorsDGBR()]


@pytest.mark.parametrize(
    "fit",
    [*(model.fit for model in MODELS), causal_contributions, correlations],
    ids=lambda fit: type(getattr(fit, "__self__", None)).__name__,
)
def test_too_many_features_are_refused_before_their_pairs_are_formed(fit, peak_bytes):
    X = np.random.default_rng(0).integers(0, 2, (20, 50_000))
    with pytest.raises(ValueError, match="X is too large.* GB"):
        fit(X, np.arange(20) % 2)
    assert peak_bytes() < 1e8


@pytest.mark.parametrize("levels", [40_000, 15_000])
def test_too_many_levels_are_refused_before_their_indicators_are_formed(levels, peak_bytes):
    rows = np.arange(40_000)
    table = pd.DataFrame({"t": rows % 2, "patient": (rows % levels).astype(str)})
    with pytest.raises(ValueError, match=f"'patient' has {levels:,} levels in 40,000 rows"):
        ConfounderBalancer("t").fit(table)
    assert peak_bytes() < 1e8


@posix
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_folder_with_no_file_locks_is_refused_by_name(code, tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    with pytest.raises(ValueError, match=f"lock the folder .*mount: {os.strerror(code)}.*local"):
        reproduce("dwr", tmp_path / "mount", quick=True, repeats=1, only=["OLS"])
    assert not (tmp_path / "mount" / "results.csv").exists()


@posix
@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize("name", ["SIGTERM", "SIGHUP"])
def test_a_command_that_is_stopped_leaves_its_folder_as_it_was(command, monkeypatch, step, name):
    number, real = getattr(signal, name), getattr(os, step)

    def then_stopped(*arguments):
        real(*arguments)
        assert signal.getsignal(number) is not signal.SIG_DFL  # which would end the tests
        signal.raise_signal(number)

    rows = np.random.default_rng(0).normal(size=(40, 3))
    pd.DataFrame(rows, columns=[*"aby"]).to_csv("t.csv", index=False)
    Path("m.json").write_text("an earlier model", "utf-8")
    monkeypatch.setattr(os, step, then_stopped)
    before = signal.signal(number, signal.SIG_DFL)  # as it is, unless the tests run under nohup
    status = command("fit", "t.csv", "--target", "y", "--out", "m.json", "--weights", "w.csv")[0]
    assert signal.signal(number, before) is signal.SIG_DFL
    assert status == 128 + number and sorted(os.listdir()) == ["m.json", "t.csv"]
    assert Path("m.json").read_text("utf-8") == "an earlier model"
