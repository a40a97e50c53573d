"""One study's section of the report, its LaTeX tables and its figures."""

from __future__ import annotations

import re
from collections.abc import Sequence

import pandas as pd

from ...reporting import Document, Page, pdf, png
from ..running import describe_machine
from ._figures import figures
from ._study import SETTING, Outcome
from ._tables import methods_table, published_tables, tally

_ORIGINS = {"paper": "The paper's setting", "ours": "Our setting", "yours": "Your setting"}
_VERDICTS = (
    "A mean is better or worse than a published figure if they differ by more than two standard "
    "errors, and level with it if not."
)
_BEST_FIT = (
    "The published RMSEs are those of the fit nearest the true β: SRDO's paper says so, and DWR's "
    "code works that way. The best fit here is chosen likewise. That needs the true β, so it is "
    "for comparison only, and no verdict rests on it."
)
_HARDER = (
    "At p = 40 and 80, and under s_to_v, the generator as described is harder than what gave the "
    "published figures: the baselines do far worse here too."
)
_NOTES = {
    "dwr": ["The air-quality experiment cannot be rerun, as its ten US states are not named."],
    "dgbr": [
        "GBR is this paper's name for CRLR. Its experiment on WeChat advertising cannot be rerun, "
        "as those data are not public.",
        _HARDER,
    ],
    "crlr": [
        "CRLR's paper gives neither the outcome nor p of its simulation. So this study uses the "
        "generator and the figures of the KDD paper, where CRLR is called GBR.",
        _HARDER,
        "The experiments on YFCC100M and WeChat cannot be rerun, as those data are not public.",
        "The 12 Office-Caltech pairs are in a full run that is given the public files. "
        "The paper's mean accuracies are 0.810 for logistic regression, 0.888 with an L1 penalty, "
        "and 0.895 for CRLR. They seem to be for each of ten classes against the rest, where "
        "always answering no scores 0.900. The paper does not name its features.",
    ],
    "srdo": [
        "The paper prints a linear bias term, Xv, which no weights can mend. The term 0.5 sign(Xv) "
        "is our reconstruction of what gives its table. Both are set beside that table.",
        "King County is run only if the public files are given. The paper names four of its 16 "
        "features, and the rest are our guess, so those figures are not strictly comparable.",
    ],
}


def render(
    study: str, outcomes: Sequence[Outcome], beside: pd.DataFrame
) -> tuple[str, dict[str, str | bytes]]:
    """The section, and the files by name."""
    page, document = Page(study), Document(f"The {study} study")
    files: dict[str, str | bytes] = {}
    page.heading(f"The {study} study")
    for each in (page, document):
        each.text("Each entry is a mean over seeds ± its standard error. β errors are L1 norms.")
        each.text(*_NOTES.get(study, ()))
    failed = pd.concat([outcome.results for outcome in outcomes]).query("status != 'ok'")
    if len(failed):
        note = f"{len(failed)} fit(s) failed, and are left out of the means."
        page.warnings([note])
        page.table(failed[[*SETTING[1:], "seed", "method", "message"]].head(50), index=False)
        document.text(note)
    if len(beside):
        sources = "The published figures are from " + "; ".join(beside["source"].unique()) + "."
        for each in (page, document):
            each.text(f"{sources} {_VERDICTS}", *[_BEST_FIT] * bool(beside["best_fit"].count()))
        for title, table in {"The count": tally(beside), **published_tables(beside)}.items():
            page.heading(title, 3)
            page.table(table, index=False)
            document.table(title, table)
    problems: dict[str, list[Outcome]] = {}
    for outcome in filter(lambda outcome: len(outcome.summary), outcomes):
        problems.setdefault(outcome.case.labels["problem"], []).append(outcome)
    for problem, group in problems.items():
        page.heading(f"{study}: {problem}", 3)
        for suffix, caption, figure in figures(group):
            stem = re.sub(r"[^a-z0-9_]+", "-", f"{study} {problem}{suffix}".lower())[:100]
            while f"{stem}.png" in files:  # problems may differ only in punctuation
                stem += "_"
            files |= {f"{stem}.png": (picture := png(figure)), f"{stem}.pdf": pdf(figure)}
            page.picture(picture, caption)
            page.text(caption)
        for outcome in group:
            title, table = _title(outcome), methods_table(outcome.summary)
            page.heading(title, 4)
            page.table(table, index=False)
            document.table(f"{problem}. {title}", table)
    for each in (page, document):
        each.text(f"Written on {describe_machine()}.")
    return page.section(study), files | {f"{study}.tex": str(document)}


def _title(outcome: Outcome) -> str:
    n, p, bias = outcome.summary[SETTING[2:]].iloc[0]
    training = "" if pd.isna(bias) else f", training bias {bias:g}"
    origin, seeds = _ORIGINS[outcome.case.origin], outcome.case.repeats
    return f"{origin}: n = {n:.0f}, p = {p:.0f}{training}, {seeds} seed(s)"
