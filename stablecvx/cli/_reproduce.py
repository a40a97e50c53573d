"""Rerun a paper's study."""

from __future__ import annotations

import re
from typing import Any

from ..studies import SETTING, Study, differences_table, published_tables, reproduce, tally
from ..tables import listed
from . import _shared
from ._objects import constructed, imported, settings
from ._shared import Arguments


def run(arguments: Arguments, notes: list[str]) -> int:
    study = imported(arguments.study) if ":" in arguments.study else arguments.study
    if ":" in arguments.study and not isinstance(study, Study):
        raise ValueError(f"{arguments.study} is not a stablecvx.studies.Study.")
    result = reproduce(
        study,
        arguments.out,
        data=arguments.data,
        methods=_methods(arguments.method),
        settings=[settings(listed(pairs), "--set") for pairs in arguments.set],
        only=arguments.only,
        against=arguments.against,
        **_shared.runner_options(arguments),
    )
    for (name, problem), rows in result.summary.groupby(SETTING[:2], sort=False):
        first = next(iter(rows.groupby(SETTING[2:], sort=False, dropna=False)))[1]
        shown = first[first["metric"].isin(["average", "stability", "beta_error", "top_box"])]
        table = shown.pivot_table("mean", "method", "metric", sort=False)
        print(f"{name}: {problem}\n{table.to_string(float_format='{:.3f}'.format)}\n")
        if arguments.against and len(gaps := result.differences.merge(first[SETTING][:1])):
            heading = f"Each method less {arguments.against}, by seed, with 95% intervals"
            print(f"{heading}\n{differences_table(gaps).to_string(index=False)}\n")
    for name, beside in result.published.groupby("study", sort=False):
        for title, table in {**published_tables(beside), "The count": tally(beside)}.items():
            if len(table):
                print(f"{name}: {title}\n{table.to_string(index=False)}\n")
    print(f"Every setting, with standard errors and figures: {result.report}")
    if failed := int((result.results["status"] != "ok").sum()):
        notes.append(f"{failed} fit(s) failed; the report lists them.")
    return 0 if len(result.summary) else 1


def _methods(given: list[str]) -> dict[str, Any]:
    methods = {}
    for text in given:
        name, _, path = text.rpartition("=")
        found, name = imported(path), name or re.split("[:.]", path)[-1]
        if name in methods:
            raise ValueError(f"Two methods are named {name!r}; write NAME=MODULE:OBJECT.")
        if isinstance(found, type) or (callable(found) and not hasattr(found, "fit")):
            found = constructed(found, path)
        methods[name] = found
    return methods
