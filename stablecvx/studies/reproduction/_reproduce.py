"""Rerun the papers' studies."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from ...common import Location, to_csv
from ..running import StudyResult, publish, run_cells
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
) -> StudyResult:
    """Run a study, and write ``results.csv``, ``summary.csv``, ``report.html``, LaTeX and figures.

    Parameters
    ----------
    study : {"dwr", "crlr", "dgbr", "srdo", "real", "all"} or Study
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
    retry_failed
        Whether to run failed cells again.
    progress
        Whether to show a progress bar.
    """
    cases = plan(study, quick, repeats, data, methods, settings)
    by_case = [cells(case) for case in cases]
    everything = [cell for group in by_case for cell in group]
    results = run_cells(everything, out, COLUMNS, jobs, scheduler, retry_failed, progress)
    outcomes = [
        Outcome(case, results[results["cell"].isin([cell.key for cell in group])])
        for case, group in zip(cases, by_case)
    ]
    summary = pd.concat([outcome.summary for outcome in outcomes], ignore_index=True)
    comparison, sections = beside_published(outcomes), {}
    files: dict[str, str | bytes] = {}
    for name in dict.fromkeys(case.labels["study"] for case in cases):
        beside = comparison[comparison["study"] == name]
        own = [outcome for outcome in outcomes if outcome.case.labels["study"] == name]
        sections[name], written = render(name, own, beside)
        files |= written | ({f"{name}-published.csv": to_csv(beside)} if len(beside) else {})
    files |= with_other_studies(Path(out), sections, summary)
    return replace(publish(out, results, summary, files), published=comparison)
