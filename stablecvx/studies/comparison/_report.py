"""A comparison's page, its LaTeX tables and its figures. The failures come first."""

from __future__ import annotations

from typing import Any

import pandas as pd

from ..._common import magnitude
from ...reporting import Document, Page, pdf, png
from ._figures import LEAST_SIZES, convergence, profiles, scaling
from ._ranking import INSTANCE, SHIFT, labelled

_TITLES = {"weight_step": "Weight steps", "beta_step": "Beta steps", "fit": "Whole fits"}
_METHOD = (
    "An answer is verified if the program's own expressions find its constraints met to 1e-6, and "
    "a step within 1e-5 of its optimum or a fit's KKT residual within its tol. At low accuracy "
    "each of these is 1e-3. Seconds are the geometric mean over the problems, shifted by "
    f"{SHIFT:g} s, and an answer that is not verified counts as the time limit. "
    "Wrong means that the solver "
    "claimed a success which was not verified, and unsolved that it claimed none."
)
_MOST_MESSAGE = 200  # characters; results.csv has the whole
_SHOWN = {
    **{"seconds": "seconds", "iterations": "iterations", "qps_per_step": "QPs a step"},
    **{"violation": "violation", "optimality": "optimality"},
}


def render(
    results: pd.DataFrame, summary: pd.DataFrame, ranking: pd.DataFrame
) -> dict[str, str | bytes]:
    """The files by name."""
    page, document = Page("stablecvx: solver comparison"), Document("Solver comparison")
    files: dict[str, str | bytes] = {}
    entries = sorted(summary["entry"].unique(), key=lambda name: name not in {*summary["solver"]})
    failed = summary[~summary["verified"]]

    def show(name: str, caption: str, figure: Any) -> None:
        files.update({f"{name}.png": (picture := png(figure)), f"{name}.pdf": pdf(figure)})
        page.picture(picture, caption)

    _failures(page, document, summary, failed)
    page.heading("Ranking")
    for each in (page, document):
        each.text(_METHOD)
    for kind, title in _TITLES.items():
        if (rows := summary[summary["kind"] == kind]).empty:
            continue
        table = ranking_table(ranking[ranking["kind"] == kind])
        page.heading(title := f"{title}, on {len(rows.groupby(INSTANCE))} problem(s)", 3)
        page.table(table, index=False, wrap=True)
        document.table(title, table)
        if rows["verified"].any():
            show(f"profile-{kind}", title, profiles(rows, entries, _TITLES[kind]))
    if len(fits := summary[summary["kind"] == "fit"]):
        page.heading("Scaling and convergence")
        if figure := scaling(fits, entries):
            show("scaling", "Time against size", figure)
        else:
            page.text(f"Scaling curves need verified fits of one problem at {LEAST_SIZES} sizes.")
        if figure := convergence(labelled(results), entries):
            show("convergence", "KKT residual against time", figure)
    page.heading("Every case")
    for (kind, level), rows in summary.groupby(["kind", "level"], sort=False):
        with page.folded(f"{_TITLES[kind]}, {level} accuracy"):
            numbers = rows[list(_SHOWN)].rename(columns=_SHOWN).dropna(axis=1, how="all")
            page.table(pd.concat([_cases(rows), numbers], axis=1), index=False, wrap=True)
    page.heading("Settings, versions and hardware")
    stated = summary[summary["settings"] != ""].sort_values("kind", ascending=False, kind="stable")
    settings = stated.drop_duplicates(["entry", "level"])[["entry", "level", "settings"]]
    page.text("These are the options that each solver was given, for its first problem.")
    page.table(settings.rename(columns={"entry": "solver"}), index=False, wrap=True)
    for each in (page, document):
        each.text(*filter(None, results["machine"].unique()))
    return files | {"report.html": str(page), "report.tex": str(document)}


def _failures(page: Page, document: Document, summary: pd.DataFrame, failed: pd.DataFrame) -> None:
    if failed.empty:
        page.text(f"All {len(summary):,} cases were verified.")
        return
    page.warnings([note := f"{len(failed):,} of {len(summary):,} cases were not verified."])
    counts = pd.crosstab(failed["entry"].rename("solver"), failed["outcome"].rename(None))
    counts = counts.rename_axis(columns=None).reset_index()
    document.table(note, counts)
    errors = "violation " + failed["violation"].map(magnitude)
    errors += ", optimality " + failed["optimality"].map(magnitude)
    cause = failed["message"].str[:_MOST_MESSAGE].where(failed["status"] != "ok", errors)
    listed = _cases(failed).assign(kind=failed["kind"], level=failed["level"], cause=cause)
    usual = cause.groupby(failed["entry"]).agg(lambda causes: causes.mode().iloc[0])
    page.table(counts.assign(**{"commonest cause": usual.to_numpy()}), index=False, wrap=True)
    with page.folded("Each of them, with its cause"):
        page.table(listed, index=False, wrap=True)


def _cases(rows: pd.DataFrame) -> pd.DataFrame:
    size = rows["n"].astype(str) + "×" + rows["p"].astype(str)
    table = rows[["outcome", "entry", "problem"]].rename(columns={"entry": "solver"})
    return table.assign(size=size, **({"seed": rows["seed"]} if rows["seed"].any() else {}))


def ranking_table(ranking: pd.DataFrame) -> pd.DataFrame:
    """One kind's ranking as text, with the levels side by side and in the last one's order."""
    columns, levels = {}, ranking.groupby("level", sort=False)
    for level, part in levels:
        rows, percent = part.set_index("entry"), "{:.0%}".format
        columns[f"{level}: seconds"] = rows["seconds"].map("{:.3g}".format)
        columns[f"{level}: relative"] = rows["relative"].map("{:,.1f}".format)
        columns[f"{level}: verified"] = rows["verified"].map(percent)
        columns[f"{level}: wrong"] = rows["wrong"].map(percent)
    if "low" not in levels.groups:
        columns["within 1e-3"] = rows["within_low"].map(percent)
    return pd.DataFrame(columns).loc[rows.index].rename_axis("solver").reset_index()
