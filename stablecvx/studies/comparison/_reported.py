"""Answers that a solver outside the package has written. We check them, but take its times."""

from __future__ import annotations

import hashlib
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..._common import Location
from ...solvers import Level, check_answer
from ..running import Cell, Row, failure
from ._instances import Instance
from ._step_folders import read_index


def reported_cells(
    steps: Location,
    answers: Mapping[str, Location],
    instances: Sequence[Instance],
    kinds: Sequence[str],
    levels: Sequence[Level],
    time_limit: float,
) -> Iterator[Cell]:
    """A cell for each folder of ``answers``, each level, and each step of the instances."""
    index = read_index(steps).set_index(["problem", "n", "p", "seed", "kind"])
    keys = [(x.problem, x.n, x.p, x.seed, kind) for x in instances for kind in kinds]
    if not any(key in index.index for key in keys):
        raise ValueError(f"No step in {steps} has the name and size of a problem that is compared.")
    for label, folder in answers.items():
        if not any(_answer_to(name, folder).is_file() for name in index["file"]):
            example = _answer_to(index["file"].iloc[0], folder)
            raise ValueError(f"{folder} has no answer to any of the steps, such as {example}.")
        for key, level in ((key, level) for key in keys for level in levels):
            labels = dict(zip(index.index.names, key)) | {"study": "compare", "solver": label}
            labels |= {"accuracy": level.accuracy, "level": level.name, "time_limit": time_limit}
            labels |= {"reported": True, "repeat": 0}
            listed = index.loc[key] if key in index.index else None
            yield _cell(labels, listed, Path(steps), folder, level)


def _answer_to(name: str, folder: Location) -> Path:
    return Path(folder) / Path(name).with_suffix(".json").name


def _cell(labels: Row, listed: Any, steps: Path, folder: Location, level: Level) -> Cell:
    """The files' contents are part of its identity, so a new answer is checked again."""
    if listed is None:
        return Cell(_not_exported, labels)
    step, path = steps / Path(listed["file"]).name, _answer_to(listed["file"], folder)
    answer = path.read_bytes() if path.is_file() else None
    digest = hashlib.sha256(step.read_bytes() + (answer or b"")).hexdigest()
    arguments: Row = {"step": step.resolve(), "answer": answer, "optimum": float(listed["optimum"])}
    arguments |= {"level": level, "time_limit": labels["time_limit"]}
    return Cell(_check, labels, arguments, [digest, arguments["optimum"]])


def _not_exported() -> list[Row]:
    return [failure("This step is not among those that were exported.", "unsupported")]


def _check(
    step: Path, answer: bytes | None, optimum: float, level: Level, time_limit: float
) -> list[Row]:
    if answer is None:
        return [failure(f"There is no {step.stem}.json.", "missing")]
    given = json.loads(answer)
    if not isinstance(given, dict):
        raise ValueError(f'{step.stem}.json must hold an object, with "x" and "seconds".')
    status = str(np.ravel(given.get("status", "optimal"))[0])
    if status == "unsupported":
        return [failure("The solver says that it cannot take this step.", status)]
    if given.get("x") is None or given.get("seconds") is None:
        raise ValueError(f'{step.stem}.json needs "x" and "seconds"; its status is {status!r}.')
    seconds, cpu_time, iterations = (
        _count(given, x) for x in ("seconds", "cpu_time", "iterations")
    )
    if seconds > time_limit:
        return [failure(f"It reports {seconds:g} s, which is over the limit.", "timeout")]
    found = check_answer(step, given["x"], optimum=optimum)
    row = {
        "claimed": status == "optimal",
        "verified": level.accepts(found.primal_residual, found.gap),
        **{"objective": found.objective, "violation": found.primal_residual},
        **{"optimality": found.gap, "compile_time": 0.0, "solve_time": seconds},
        **{"cpu_time": cpu_time, "iterations": iterations},
    }
    return [row]


def _count(given: Mapping[str, Any], name: str) -> float:
    """NaN if it is absent. Some languages write a number as a list of one."""
    if (value := given.get(name)) is None:
        return math.nan
    number = pd.to_numeric(np.ravel(value), errors="coerce")
    if number.size != 1 or not 0 <= number[0] < math.inf:
        raise ValueError(f'"{name}" must be one number that is not negative; got {value!r}.')
    return float(number[0])
