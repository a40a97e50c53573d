"""A comparison's page, its LaTeX tables and its figures. Findings and failures come first."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import pandas as pd

from ..._common import magnitude, number
from ...reporting import Document, Page, pdf, png
from ._figures import LEAST_SIZES, WORDS, convergence, profiles, quality, scaling
from ._quality import INSTANCE, SAME, percent
from ._ranking import COLUMNS, SHIFT, labelled

_TITLES = {"weight_step": "Weight steps", "beta_step": "Beta steps", "fit": "Whole fits"}
_METHOD = (
    "An answer is verified if the program's own expressions find its constraints met to 1e-6, and "
    "a step within 1e-5 of its optimum or a fit's KKT residual within its tol. At low accuracy "
    "each of these is 1e-3. Wrong means that the solver claimed a success which was not verified, "
    "and unsolved that it claimed none.",
    f"Times are in seconds. Each is a geometric mean, shifted by {SHIFT:g} s, in which an answer "
    "that is not verified counts as the time limit. Coverage is the share of the problems that a "
    "solver can take at all. The means are over the problems that all the solvers can take. The "
    "column called on all is over every problem that a solver takes, relative to the best on each.",
)
_REPORTED = (
    "A solver that is marked as reported ran elsewhere. Its answers were checked here, but its "
    "times are its own word, and may be from another machine. They include no compiling."
)
_GAPS = (
    "The programs are not convex, so verified fits may reach different local solutions. A fit's "
    "objective gap is its relative distance from the best feasible objective known: from this "
    f"comparison, or from the test set's own. A gap within {SAME:.2%} counts as the best. The "
    "mean gap is the geometric mean of 1 + gap, less 1, over a solver's feasible fits."
)
_GAP_STEPS = (SAME, 0.01, 0.1, 1.0)
_MOST_OPEN = 15  # rows of a table that is not folded away
_MOST_MESSAGE = 200  # characters; results.csv has the whole
_SHOWN = {
    **{"solve_time": "solve", "compile_time": "compile"},
    **{"iterations": "iterations", "qps_per_step": "QPs a step"},
    **{"violation": "violation", "optimality": "optimality"},
}


def render(
    results: pd.DataFrame, summary: pd.DataFrame, ranking: pd.DataFrame, findings: list[str]
) -> dict[str, str | bytes]:
    """The files by name."""
    page, document = Page("stablecvx: solver comparison"), Document("Solver comparison")
    files: dict[str, str | bytes] = {}
    entries = sorted(summary["entry"].unique(), key=lambda name: name not in {*summary["solver"]})
    by = COLUMNS[ranking["rank_by"].iloc[0]]

    def show(name: str, caption: str, figure: Any) -> None:
        files.update({f"{name}.png": (picture := png(figure)), f"{name}.pdf": pdf(figure)})
        page.picture(picture, caption)

    page.warnings(findings)
    document.text(*findings)
    _failures(page, document, summary)
    page.heading(f"Ranking by {WORDS[by]}")
    for each in (page, document):
        each.text(*_METHOD, *[_REPORTED] * bool(summary["reported"].any()))
    for kind, title in _TITLES.items():
        if (rows := summary[summary["kind"] == kind]).empty:
            continue
        page.heading(title, 3)
        for level, ranks in ranking[ranking["kind"] == kind].groupby("level", sort=False):
            count, common = rows.groupby(INSTANCE).ngroups, ranks["common"].iloc[0]
            caption = f"{title} at {level} accuracy, on {count} problem(s)"
            caption += f", of which all the solvers can take {common}" * bool(common < count)
            _captioned(page, document, caption, ranking_table(ranks))
        if rows["verified"].any():
            show(f"profile-{kind}", title, profiles(rows, entries, title, by))
    if summary["objective_gap"].notna().any():
        fits, ranks = (table[table["kind"] == "fit"] for table in (summary, ranking))
        page.heading("Quality")
        for each in (page, document):
            each.text(_GAPS)
        show("quality", caption := "Objective gaps, and cost", quality(fits, ranks, entries, by))
        document.figure(caption, "quality.pdf")
        _objectives(page, document, fits)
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


def _objectives(page: Page, document: Document, fits: pd.DataFrame) -> None:
    """For each level, the profile of the gaps, and each method's objective on each problem."""
    for level, rows in fits.groupby("level", sort=False):
        gaps, entries = rows["objective_gap"], rows["entry"].rename("solver")
        within = pd.DataFrame({f"within {100 * step:g}%": gaps <= step for step in _GAP_STEPS})
        profile = within.groupby(entries, sort=False).mean().map("{:.0%}".format).reset_index()
        caption = f"Share of the problems within each gap, at {level} accuracy"
        _captioned(page, document, caption, profile)

        cases = rows.drop_duplicates(INSTANCE).set_index(INSTANCE, drop=False)
        table = _cases(cases).drop(columns=["outcome", "solver"])
        table["best known"] = cases["best_known"].map(number, na_action="ignore").fillna("")
        cells = rows.assign(text=list(map(_objective, rows.to_dict("records"))))
        by_entry = cells.pivot(index=INSTANCE, columns="entry", values="text")
        primed = {name: f"{name}'" for name in table}  # an entry may be called "n" or "problem"
        table = table.join(by_entry[entries.unique()].rename(columns=primed))
        caption = f"Each method's objective and gap, at {level} accuracy"
        _captioned(page, document, caption, table, is_folded=len(table) > _MOST_OPEN)


def _captioned(
    page: Page, document: Document, caption: str, table: pd.DataFrame, is_folded: bool = False
) -> None:
    """One table, on the page and in the LaTeX document."""
    page.text(caption + ".")
    with page.folded("The table") if is_folded else nullcontext():
        page.table(table, index=False, wrap=True)
    document.table(caption, table)


def _objective(row: dict[str, Any]) -> str:
    if pd.isna(row["objective"]):
        return row["outcome"]
    remarks = [row["outcome"]] * (not row["verified"])
    if pd.isna(row["objective_gap"]):
        remarks.append("not comparable")
    elif row["objective_gap"] > SAME:
        remarks.append(percent(row["objective_gap"]))
    return number(row["objective"]) + f" ({', '.join(remarks)})" * bool(remarks)


def _failures(page: Page, document: Document, summary: pd.DataFrame) -> None:
    is_taken = summary["status"] != "unsupported"
    if not is_taken.all():
        names = ", ".join(summary["entry"][~is_taken].unique())
        for each in (page, document):
            each.text(f"{(~is_taken).sum():,} case(s) are of a kind that {names} cannot take.")
    summary = summary[is_taken]
    if (failed := summary[~summary["verified"]]).empty:
        page.text(f"All {len(summary):,} {'other ' * (not is_taken.all())}cases were verified.")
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
    """The ranking of one kind at one level, as text."""
    by = COLUMNS[ranking["rank_by"].iloc[0]]
    shown = {"seconds": "total", "solve_time": "solve", "compile_time": "compile"}
    formats = {name: (title, "{:.3g}") for name, title in ({by: WORDS[by]} | shown).items()}
    formats["relative"] = "relative", "{:,.1f}"
    if (ranking["coverage"] < 1).any():
        formats["relative_all"] = "on all", "{:,.1f}"
    formats |= {name: (name, "{:.0%}") for name in ("coverage", "verified", "wrong")}
    if ranking["level"].iloc[0] != "low":
        formats["within_low"] = "within 1e-3", "{:.0%}"
    if is_fit := ranking["kind"].iloc[0] == "fit":
        formats["at_best"] = "at best", "{:.0%}"
    table = pd.DataFrame({"solver": ranking["entry"]})
    for name, (title, text) in formats.items():
        table[title] = ["" if pd.isna(value) else text.format(value) for value in ranking[name]]
    return table.assign(**{"mean gap": ranking["objective_gap"].map(percent)} if is_fit else {})
