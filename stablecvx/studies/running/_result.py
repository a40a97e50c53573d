"""What a study returns, and the files that it writes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from ..._common import Location, write_atomically


@dataclass(frozen=True)
class StudyResult:
    """The long table of ``results``, its ``summary``, and the path of the HTML ``report``.

    For `reproduce`, ``published`` sets each published figure beside ours, with a verdict, and
    ``differences`` has the paired differences from the method named by ``against``. For `compare`,
    ``ranking`` has each solver's mean times, coverage, success rate and objective gap. Its
    ``findings`` say if the fastest method is not the best, or if a best known value was beaten.
    """

    results: pd.DataFrame
    summary: pd.DataFrame
    report: Path
    published: pd.DataFrame = field(default_factory=pd.DataFrame)
    ranking: pd.DataFrame = field(default_factory=pd.DataFrame)
    differences: pd.DataFrame = field(default_factory=pd.DataFrame)
    findings: list[str] = field(default_factory=list)


def publish(
    folder: Location, results: pd.DataFrame, summary: pd.DataFrame, files: Mapping[str, str | bytes]
) -> StudyResult:
    write_atomically({Path(folder) / name: content for name, content in files.items()})
    return StudyResult(results, summary, Path(folder) / "report.html")
