"""Compare solvers on the same printed programs."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import cloudpickle
import joblib
import numpy as np
import pandas as pd
from sklearn.utils.validation import check_X_y

from ..common import Location, check_count, to_csv
from ..estimators import CRLR, DWR
from ..solvers import DEFAULT_ACCURACY, available_solvers, is_known
from . import _runner
from ._comparison_report import render
from ._isolation import run_isolated
from ._result import StudyResult, publish
from ._trial import CASE, KINDS, Trial, applicable

_COLUMNS = (
    *("study", *CASE, "solver", "kind", "repeat", "claimed", "verified", "objective", "violation"),
    *("optimality", "compile_time", "solve_time", "rounds", "gram_time", "peak_bytes"),
    *("trace", "machine"),
)
_OPTIONAL_ARGUMENTS = ("program", "imbalance_fraction", "dispersion_ratio")
_BUILT_IN = {"dwr": DWR, "crlr": CRLR}


def compare(
    out: Location,
    *,
    solvers: Sequence[str] | None = None,
    problems: Sequence[str] | Mapping[str, tuple[Any, Any, Any]] = ("dwr", "crlr"),
    sizes: Sequence[tuple[int, int]] | None = None,
    accuracies: Sequence[float] = (DEFAULT_ACCURACY,),
    kinds: Sequence[str] = KINDS,
    repeats: int | None = None,
    time_limit: float | None = None,
    memory_limit: float = 8.0,
    quick: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    retry_failed: bool = False,
    progress: bool = True,
) -> StudyResult:
    """Time solvers x problems x sizes x accuracies, and check every answer independently.

    Writes ``results.csv``, ``summary.csv``, figures and ``report.html`` into the folder ``out``.

    Parameters
    ----------
    solvers : sequence of str, optional
        By default all that are installed. ``"GRADIENT"`` is the papers' first-order method.
    problems : sequence of "dwr" and "crlr", or dict
        A dict maps a name to your own ``(estimator, X, y)``, with an unfitted `DWR` or `CRLR`.
    sizes : sequence of (n, p), optional
        For the built-in problems.
    kinds : sequence of "beta_step", "weight_step" and "fit"
        Frozen steps are left out where n p² exceeds five million.
    time_limit, memory_limit : float
        Seconds and gigabytes for each cell's process, its start and all its repeats included.
    quick : bool
        Defaults that finish within two minutes.

    The rest is as in `reproduce`. More than one job makes the cells disturb each other's times.
    """
    if solvers is None:
        solvers = ("DUAL", "CLARABEL", "OSQP") if quick else available_solvers()
    names = [str(name).upper() for name in solvers]
    repeats = (1 if quick else 3) if repeats is None else repeats
    time_limit = (20.0 if quick else 300.0) if time_limit is None else time_limit
    check_count("repeats", repeats, 1)
    if unknown := [name for name in names if not is_known(name)]:
        raise ValueError(
            f"Unknown solver {unknown[0]!r}. Installed: {', '.join(available_solvers())}."
        )
    if not set(kinds) <= set(KINDS):
        raise ValueError(f"kinds must be among {', '.join(KINDS)}; got {kinds!r}.")
    if not (time_limit > 0 and memory_limit > 0 and all(0 < each < 1 for each in accuracies)):
        raise ValueError("The limits must be positive, and each accuracy in the range (0, 1).")
    cells = []
    for (name, estimator, X, y, n, p), accuracy, solver in itertools.product(
        _cases(problems, sizes, quick), accuracies, names
    ):
        if chosen := applicable(tuple(kinds), solver, n, p):
            trial = Trial(estimator, X, y, n, p, solver, accuracy, repeats, chosen)
            labels = {
                "study": "compare",
                **dict(zip(CASE, (name, n, p, accuracy))),
                "solver": solver,
            }
            limits = {"time_limit": time_limit, "memory_limit": memory_limit}
            identity = None if X is None else joblib.hash((_identity(estimator), X, y))
            fingerprint = [identity, repeats, chosen]
            cells.append(
                _runner.Cell(run_isolated, labels, {"trial": trial, **limits}, fingerprint)
            )
    if not cells:
        raise ValueError("There is nothing to compare: no solver applies to any problem and kind.")
    results = _runner.run(cells, out, _COLUMNS, jobs, scheduler, retry_failed, progress)
    summary = _summarise(results)
    page, pictures = render(results, summary)
    files: dict[str, Any] = {"summary.csv": to_csv(summary), "report.html": page, **pictures}
    return publish(out, results, summary, files)


def _identity(estimator: Any) -> dict[str, Any]:
    """Parameters in a form that hashes alike in every run, a function of constraints included."""
    parameters = {**estimator.get_params(), "class": type(estimator).__name__}
    # Results that were stored before these arguments existed still resume.
    for name in _OPTIONAL_ARGUMENTS:
        if parameters[name] == getattr((DWR if isinstance(estimator, DWR) else CRLR)(), name):
            del parameters[name]
    code = {name: parameters[name] for name in ("constraints", "program") if name in parameters}
    return parameters | {name: cloudpickle.dumps(value) for name, value in code.items()}


def _cases(problems: Any, sizes: Any, quick: bool) -> list[tuple[Any, ...]]:
    if not isinstance(problems, Mapping):
        if unknown := [name for name in problems if name not in _BUILT_IN]:
            raise ValueError(f"Unknown problem {unknown[0]!r}; choose from dwr and crlr.")
        if sizes is None:
            sizes = [(200, 6), (500, 6)] if quick else [(500, 6), (2000, 6), (500, 10), (2000, 10)]
        for n, p in sizes:
            check_count("A size's n", n, 10)
            check_count("A size's p", p, 6 if "dwr" in problems else 2)
        return [(name, _BUILT_IN[name](), None, None, n, p) for name in problems for n, p in sizes]
    if sizes is not None:
        raise ValueError("sizes applies to the built-in problems only.")
    cases = []
    for name, (estimator, X, y) in problems.items():
        rows, target = check_X_y(X, y, dtype=np.float64)
        if not (
            isinstance(estimator, DWR) or isinstance(estimator, CRLR) and len(set(target)) == 2
        ):
            raise ValueError(f"Problem {name!r} needs a DWR, or a CRLR with two classes.")
        cases.append((name, estimator, rows, target, *rows.shape))
    return cases


def _summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Medians over the repeats. A cell is claimed, or verified, only if every repeat was."""
    table = results.assign(
        seconds=results["compile_time"] + results["solve_time"],
        claimed=results["claimed"].eq(True),
        verified=results["verified"].eq(True),
    )
    table["gram_passes"] = table["seconds"] / table["gram_time"]
    table["memory_over_X"] = table["peak_bytes"] / (8 * table["n"] * table["p"])
    medians = ("objective", "violation", "optimality", "compile_time", "solve_time", "seconds")
    how = {"claimed": "all", "verified": "all", **dict.fromkeys(medians, "median")}
    how |= {"rounds": "median", "gram_passes": "median", "memory_over_X": "max"}
    how |= {"status": "last", "message": "last"}
    return table.groupby(["kind", *CASE, "solver"], sort=False).agg(how).reset_index()
