"""Rerun the papers' studies."""

from __future__ import annotations

import os
import warnings

import pandas as pd

from ..common import Location, check_count
from . import _experiments, _runner
from ._experiments import SETTING
from ._reproduction_report import render
from ._result import StudyResult, publish

STUDIES = ("dwr", "crlr", "srdo", "real")


def summarise(results: pd.DataFrame) -> pd.DataFrame:
    """Each metric's mean over the seeds, with its standard error."""
    keys = [*SETTING, "method", "environment", "metric"]
    groups = results[results["status"] == "ok"].groupby(keys, sort=False, dropna=False)["value"]
    return groups.agg(mean="mean", std_error="sem", repeats="count").reset_index()


def reproduce(
    study: str,
    out: Location,
    *,
    quick: bool = False,
    repeats: int | None = None,
    data: Location | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    retry_failed: bool = False,
    progress: bool = True,
) -> StudyResult:
    """Run a study, and write ``results.csv``, ``summary.csv``, figures and ``report.html``.

    Parameters
    ----------
    study : {"dwr", "crlr", "srdo", "real", "all"}
    out : folder
        Cells that it already holds are not run again, unless they failed and ``retry_failed``.
    quick : bool
        One setting and a few seeds.
    repeats : int, optional
        The number of seeds.
    data : folder, optional
        The public files, for ``"real"``. The default is ``$STABLECVX_DATA``. With neither,
        ``"all"`` runs the other three studies and warns.
    jobs : int
        Processes on this machine; -1 uses every core.
    scheduler : str, optional
        The address of a Dask scheduler to use instead.
    """
    if study not in (*STUDIES, "all"):
        raise ValueError(f"study must be one of {', '.join(STUDIES)} or all; got {study!r}.")
    if repeats is not None:
        check_count("repeats", repeats, 1)
    if data is not None and study not in ("real", "all"):
        raise ValueError(f"The {study} study generates its data, so it takes no data folder.")
    cells = []
    for name in STUDIES if study == "all" else [study]:
        if name != "real":
            cells += getattr(_experiments, f"{name}_cells")(quick, repeats)
        elif folder := data or os.environ.get("STABLECVX_DATA"):
            cells += _experiments.real_cells(quick, repeats, folder)
        elif study == "all":
            warnings.warn("The real study is left out, as no data folder was given.", stacklevel=2)
        else:
            raise ValueError(
                "The real study needs the public files: give --data or STABLECVX_DATA."
            )
    results = _runner.run(cells, out, _experiments.COLUMNS, jobs, scheduler, retry_failed, progress)
    summary = summarise(results)
    return publish(out, results, summary, *render(results, summary))
