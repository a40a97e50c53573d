"""What a study returns, and the files that it writes."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from ..common import Location, to_csv, write_atomically


@dataclass(frozen=True)
class StudyResult:
    """The long table of ``results``, its ``summary``, and the path of the HTML ``report``."""

    results: pd.DataFrame
    summary: pd.DataFrame
    report: Path


def publish(
    folder: Location,
    results: pd.DataFrame,
    summary: pd.DataFrame,
    page: str,
    pictures: Mapping[str, bytes],
) -> StudyResult:
    files: dict[str, str | bytes] = {
        "summary.csv": to_csv(summary),
        "report.html": page,
        **pictures,
    }
    write_atomically({Path(folder) / name: content for name, content in files.items()})
    return StudyResult(results, summary, Path(folder) / "report.html")
