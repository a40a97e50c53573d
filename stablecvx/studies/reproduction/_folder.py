"""Several studies share one folder's report and summary. Each replaces only its own part."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping
from itertools import count
from pathlib import Path

import pandas as pd

from ..._common import to_csv
from ...reporting import Page


def with_other_studies(
    folder: Path, sections: Mapping[str, str], summary: pd.DataFrame
) -> dict[str, str | bytes]:
    """The files to write. One that cannot be merged is kept under another name."""
    report, table = (_read(folder / name) for name in ("report.html", "summary.csv"))
    files: dict[str, str | bytes] = {}
    kept = Page.sections(report)
    if report and not kept:
        files[_spare_name(folder, "report", "html")] = (folder / "report.html").read_bytes()
    header, *rows = list(csv.reader(io.StringIO(table, newline=""))) or [list(summary)]
    if header != list(summary):
        files[_spare_name(folder, "summary", "csv")] = (folder / "summary.csv").read_bytes()
        rows = []
    page, others = Page("stablecvx: studies"), io.StringIO()
    page.include({**kept, **sections})
    csv.writer(others).writerows([list(summary), *(r for r in rows if r and r[0] not in sections)])
    merged = others.getvalue() + to_csv(summary, header=False)
    return files | {"report.html": str(page), "summary.csv": merged}


def _read(path: Path) -> str:
    return path.read_bytes().decode("utf-8-sig", "replace") if path.exists() else ""


def _spare_name(folder: Path, stem: str, suffix: str) -> str:
    names = (f"{stem}.{index}.{suffix}" for index in count(1))
    return next(name for name in names if not (folder / name).exists())
