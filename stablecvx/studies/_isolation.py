"""Run a trial in a process of its own, under limits on time and memory."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cloudpickle
import psutil

from ..solvers import check_name
from ._machine import describe_machine
from ._runner import failure
from ._store import Row
from ._trial import Trial

_CHILD = "import sys; from stablecvx.studies._trial import main; main(*sys.argv[1:])"


def run_isolated(trial: Trial, time_limit: float, memory_limit: float) -> list[Row]:
    """The rows that the child finished, and a failed row for each kind that it did not reach."""
    rows: list[Row] = []
    try:
        check_name(trial.solver)
    except ValueError as error:
        stopped: Row | None = failure(str(error), "missing")
    else:
        with tempfile.TemporaryDirectory() as folder:
            request, answer, log = (Path(folder) / name for name in ("request", "answer", "log"))
            request.write_bytes(cloudpickle.dumps(trial))
            answer.touch()
            stopped = _supervise([str(request), str(answer)], log, time_limit, memory_limit)
            rows = [json.loads(line) for line in answer.read_text("utf-8").split("\n")[:-1]]
    if stopped is not None:
        unfinished = [kind for kind in trial.kinds if kind not in {row["kind"] for row in rows}]
        if stopped["status"] != "timeout":  # time may run out between repeats, and that is fine
            unfinished = unfinished or [trial.kinds[-1]]
        rows += [{"kind": k, "claimed": False, "verified": False, **stopped} for k in unfinished]
    machine = describe_machine()
    return [{**row, "machine": machine} for row in rows]


def _supervise(arguments: list[str], log: Path, seconds: float, gigabytes: float) -> Row | None:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))}
    with open(log, "wb") as output:
        command = [sys.executable, "-c", _CHILD, *arguments]
        child = psutil.Popen(command, stdout=output, stderr=subprocess.STDOUT, env=environment)
    deadline = time.monotonic() + seconds
    try:
        while child.poll() is None:
            if time.monotonic() > deadline:
                return failure(f"Stopped after {seconds:g} s.", "timeout")
            with contextlib.suppress(psutil.Error):
                if child.memory_info().rss > gigabytes * 1e9:
                    return failure(f"Stopped above {gigabytes:g} GB.", "memory")
            time.sleep(0.05)
    finally:
        with contextlib.suppress(psutil.Error):
            child.kill()
        child.wait()
    if not child.returncode:
        return None
    last = log.read_text("utf-8", "replace").strip().rpartition("\n")[2]
    return failure(f"The process ended with code {child.returncode}. {last}", "crashed")
