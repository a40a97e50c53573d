"""One study's section of the report, its LaTeX tables and its figures."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

import pandas as pd

from ...reporting import Document, Page, method_styles, pdf, png
from ..running import describe_machine
from ._figures import figures
from ._methods import AS_PUBLISHED, SELECTORS
from ._study import SETTING, Outcome
from ._tables import (
    best_figures,
    best_methods,
    differences_table,
    methods_table,
    published_tables,
    tally,
)

_ORIGINS = {"paper": "The paper's setting", "ours": "Our setting", "yours": "Your setting"}
_VERDICTS = (
    "A figure here is better or worse than the published one if they differ by more than chance "
    "would allow 19 times in 20, and level with it if not. That margin allows for the published "
    "figure's own chance, which is large if it comes from one run. A verdict needs five seeds."
)
_BEST_FIT = (
    "The published RMSEs are those of the fit nearest the true β: SRDO's paper says so, and DWR's "
    "code works that way. The best fit here is chosen likewise. Choosing it needs the true β, so "
    "only the mean of seeds says what a user can expect. A verdict on a best fit needs as many "
    "seeds as the paper had."
)
_SELECTOR = (
    "The selector is stablecvx's own StableSelector, after Xu et al. (2022), and no method of this "
    "paper. An unweighted model follows it."
)
_GENERATOR = (
    'The generator has protocol="published", which gives the published curves. Two of its three '
    "differences from the printed one are our inference, and its v_to_s is a guess."
)
_NOTES = {
    "dwr": [
        "As in the paper's table, the β_V error counts only the biased features. Beside the "
        "published figures, an RMSE is a mean over 50 test sets, and the stability is the "
        "population's standard deviation. The other tables have one test set and the sample's.",
        "The air-quality experiment cannot be rerun, as its ten US states are not named.",
    ],
    "dgbr": [
        "GBR is this paper's name for CRLR. Its experiment on WeChat advertising cannot be rerun, "
        "as those data are not public.",
        _GENERATOR,
    ],
    "crlr": [
        "CRLR's paper gives neither the outcome nor p of its simulation. So this study uses the "
        "generator and the figures of the KDD paper, where CRLR is called GBR.",
        _GENERATOR,
        f"The row {AS_PUBLISHED!r} is CRLR(imbalance_fraction=1e-4, lambda4='auto'), which stands "
        "for the paper's method. Its l1_fraction of 0.4 was chosen on this generator.",
        "The experiments on YFCC100M and WeChat cannot be rerun, as those data are not public.",
        "The 12 Office-Caltech pairs are in a full run that is given the public files. "
        "The paper's mean accuracies are 0.810 for logistic regression, 0.888 with an L1 penalty, "
        "and 0.895 for CRLR. They seem to be for each of ten classes against the rest, where "
        "always answering no scores 0.900. The paper does not name its features.",
    ],
    "scenes": [
        "CRLR's paper boxes the patches with the largest coefficients, on images that are not "
        "public. These images are ours, and were designed to show that effect. Their digits are "
        "from UCI's Optical Recognition of Handwritten Digits, by Alpaydin and Kaynak (1998).",
        "Logistic regression with C = 1 has the ‖β‖² that bounds CRLR, so those two differ only in "
        "the weights. The tuned row shows what a choice of C does without any weights. The top box "
        "is scored on test images of a 3 on grass.",
    ],
    "srdo": [
        "The paper prints a linear bias term, Xv, which no weights can mend. The term 0.5 sign(Xv) "
        "is our reconstruction of what gives its table. Both are set beside that table.",
        "King County is run only if the public files are given. The paper names four of its 16 "
        "features, and the rest are our guess, so those figures are not strictly comparable.",
    ],
}


def render(
    study: str,
    outcomes: Sequence[Outcome],
    published: pd.DataFrame,
    differences: pd.DataFrame,
    own: Sequence[str],
) -> tuple[str, dict[str, str | bytes]]:
    """The section, and the files by name. ``own`` names the methods that the user added."""
    page, document = Page(study), Document(f"The {study} study")
    files: dict[str, str | bytes] = {}
    page.heading(f"The {study} study")
    methods = [name for each in outcomes for name in (*each.case.methods, *each.case.added)]
    styles = method_styles(methods, own)

    def table(title: str, rows: pd.DataFrame, level: int, best: Any = None, of: str = "") -> None:
        page.heading(title, level)
        page.table(rows, index=False)
        document.table(f"{of}. {title}" if of else title, rows, best)

    for each in (page, document):
        each.text("Each entry is a mean over seeds ± its standard error. β errors are L1 norms.")
        each.text(*_NOTES.get(study, ()), *[_SELECTOR] * any(name in SELECTORS for name in methods))
    failed = pd.concat([outcome.results for outcome in outcomes]).query("status != 'ok'")
    if len(failed):
        note = f"{len(failed)} fit(s) failed, and are left out of the means."
        page.warnings([note])
        page.table(failed[[*SETTING[1:], "seed", "method", "message"]].head(50), index=False)
        document.text(note)
    if len(published):
        sources = "The published figures are from " + "; ".join(published["source"].unique()) + "."
        for each in (page, document):
            each.text(f"{sources} {_VERDICTS}", *[_BEST_FIT] * bool(published["best_fit"].count()))
        if len(count := tally(published)):
            table("The count", count, 3)
        for title, rows in published_tables(published).items():
            table(title, rows, 3, best_figures(rows))
    problems: dict[str, list[Outcome]] = {}
    for outcome in filter(lambda outcome: len(outcome.summary), outcomes):
        problems.setdefault(outcome.case.labels["problem"], []).append(outcome)
    for problem, group in problems.items():
        page.heading(f"{study}: {problem}", 3)
        for suffix, caption, figure in figures(group, styles):
            stem = re.sub(r"[^a-z0-9_]+", "-", f"{study} {problem}{suffix}".lower())[:100]
            while f"{stem}.png" in files:  # problems may differ only in punctuation
                stem += "_"
            files |= {f"{stem}.png": (picture := png(figure)), f"{stem}.pdf": pdf(figure)}
            page.picture(picture, caption)
            page.text(caption)
        for outcome in group:
            rows = methods_table(outcome.summary)
            table(_title(outcome), rows, 4, best_methods(rows), problem)
            if len(differences) and len(gaps := differences.merge(outcome.summary[SETTING][:1])):
                title = f"Each method less {gaps['against'].iloc[0]}, by seed, with 95% intervals"
                table(title, differences_table(gaps), 5, of=f"{problem}. {_title(outcome)}")
    for each in (page, document):
        each.text(f"Written on {describe_machine()}.")
    return page.section(study), files | {f"{study}.tex": str(document)}


def _title(outcome: Outcome) -> str:
    n, p, bias = outcome.summary[SETTING[2:]].iloc[0]
    training = "" if pd.isna(bias) else f", training bias {bias:g}"
    origin, seeds = _ORIGINS[outcome.case.origin], outcome.case.repeats
    return f"{origin}: n = {n:.0f}, p = {p:.0f}{training}, {seeds} seed(s)"
