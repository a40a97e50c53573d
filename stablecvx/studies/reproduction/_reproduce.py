"""Rerun the papers' studies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ..._common import Location, to_csv
from ..running import StudyResult, publish, run_cells
from ._differences import differences
from ._folder import with_other_studies
from ._plan import cells, plan
from ._published import beside_published
from ._report import render
from ._study import COLUMNS, Outcome, Study


def reproduce(
    study: str | Study,
    out: Location,
    *,
    quick: bool = False,
    repeats: int | None = None,
    data: Location | None = None,
    jobs: int = 1,
    scheduler: str | None = None,
    retry_failed: bool = False,
    progress: bool = True,
    methods: Mapping[str, Any] | None = None,
    settings: Sequence[Mapping[str, Any]] | None = None,
    only: Sequence[str] | None = None,
    against: str | None = None,
) -> StudyResult:
    """Run a study, and write ``results.csv``, ``summary.csv``, ``report.html``, LaTeX and figures.

    Parameters
    ----------
    study : {"dwr", "crlr", "dgbr", "srdo", "scenes", "real", "all"} or Study
        What to run.
    out : folder
        Cells that it already holds are not run again, unless they failed and ``retry_failed``.
        What other studies wrote there is kept.
    quick : bool
        The first settings, and at most three seeds.
    repeats : int, optional
        The number of seeds.
    data : folder, optional
        The public files, for ``"real"``, King County in ``"srdo"`` and Office-Caltech in
        ``"crlr"``. The default is ``$STABLECVX_DATA``. With neither, ``"all"`` runs the
        simulations and warns.
    jobs : int
        Processes on this machine; -1 uses every core.
    scheduler : str, optional
        The address of a Dask scheduler to use instead.
    methods : mapping of names to unfitted estimators, optional
        Each is added to every setting of its kind, on the same seeds and test sets. A
        ``random_state`` of None becomes the seed. One whose arguments or code have changed is run
        again.
    settings : sequence of mappings, optional
        Further settings, such as ``[{"n": 500}]``. The keys are the generator's arguments, and the
        others keep the values of the study's first setting.
    only : sequence of str, optional
        Of the study's own methods, run only these. ``methods`` and ``against`` run as well.
    against : str, optional
        The name of a method. The result's ``differences`` then has each other method's errors less
        this one's, paired by seed, with 95% intervals.
    retry_failed
        Whether to run failed cells again.
    progress
        Whether to show a progress bar.
    """
    cases = plan(study, quick, repeats, data, methods, settings, only, against)
    by_case = [cells(case) for case in cases]
    everything = [cell for group in by_case for cell in group]
    results = run_cells(everything, out, COLUMNS, jobs, scheduler, retry_failed, progress)
    outcomes = [
        Outcome(case, results[results["cell"].isin([cell.key for cell in group])])
        for case, group in zip(cases, by_case)
    ]
    return _written(Path(out), outcomes, against, [*(methods or ())])


def _written(
    folder: Path, outcomes: Sequence[Outcome], against: str | None, own: Sequence[str]
) -> StudyResult:
    results = pd.concat([outcome.results for outcome in outcomes], ignore_index=True)
    summary = pd.concat([outcome.summary for outcome in outcomes], ignore_index=True)
    frames = {
        "published": beside_published(outcomes),
        "differences": differences(outcomes, against),
    }
    sections: dict[str, str] = {}
    files: dict[str, str | bytes] = {}
    for study in dict.fromkeys(outcome.case.labels["study"] for outcome in outcomes):
        parts = {name: frame[frame["study"] == study] for name, frame in frames.items()}
        its_outcomes = [outcome for outcome in outcomes if outcome.case.labels["study"] == study]
        sections[study], written = render(study, its_outcomes, own=own, **parts)
        files |= written | {f"{study}-{k}.csv": to_csv(v) for k, v in parts.items() if len(v)}
    files |= with_other_studies(folder, sections, summary)
    return replace(publish(folder, results, summary, files), **frames)
