"""The papers' own figures, and ours beside them."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.resources import files

import numpy as np
import pandas as pd

from ...common import Array
from ._study import SETTING, Outcome

_CITATIONS = {
    "DWR": "Kuang, Xiong, Cui, Athey and Li, AAAI 2020",
    "DGBR": "Kuang, Cui, Athey, Xiong and Li, KDD 2018",
    "CRLR": "Shen, Cui, Kuang, Li and Chen, ACM Multimedia 2018",
    "SRDO": "Shen, Cui, Zhang and Kuang, AAAI 2020",
}
#: What stands here for each paper's own method, the authors' algorithm first.
PROPOSED = {
    "DWR": ("DWR, authors", "DWR", "DWR, tuned", "DWR, L1 bound"),
    "GBR": ("CRLR, authors", "CRLR", "CRLR, tuned"),
    "DGBR": ("DGBR, authors", "DGBR"),
    "SRDO": ("SRDO, authors", "SRDO", "Decorrelator", "Decorrelator, 0.1%"),
}
_COUNTERPARTS = {**PROPOSED, "LR": ("Logistic, authors",)}
#: A mean is level with a figure that lies within this many standard errors, plus its rounding.
_STANDARD_ERRORS = 2
_COLUMNS = [
    *(*SETTING, "environment", "metric", "published_method", "published", "statistic"),
    *("method", "mean", "std_error", "repeats", "best_fit", "verdict", "source"),
]


def published() -> pd.DataFrame:
    """The four papers' figures, one to a row.

    ``paper``, ``citation`` and ``source`` say where a ``value`` stands, and ``provenance`` whether
    it is printed or was read from a figure. ``statistic`` says whether it is a mean over training
    sets, or belongs to the fit nearest the true beta. The other columns are as in the results.
    """
    with (files(__package__) / "published.csv").open("rb") as file:
        table = pd.read_csv(file).fillna({"environment": ""})
    return table.assign(citation=table["paper"].map(_CITATIONS))


def beside_published(outcomes: Sequence[Outcome]) -> pd.DataFrame:
    """A row for each published figure of these cases, and each method here that answers to it."""
    figures = published().rename(columns={"method": "published_method", "value": "published"})
    figures["source"] = figures["citation"] + ", " + figures["source"]
    figures["source"] += " (" + figures["provenance"] + ")"
    parts = [_beside(figures, outcome) for outcome in outcomes if outcome.case.source]
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame(columns=_COLUMNS)


def _beside(figures: pd.DataFrame, outcome: Outcome) -> pd.DataFrame:
    case, keys = outcome.case, ["method", "environment", "metric"]
    wanted = {**case.labels, **dict(zip(("paper", "problem"), case.source or ()))}
    for name in wanted.keys() - {"study"}:
        figures = figures[figures[name] == wanted[name]]
    # The user's methods are set against the study's main method.
    main = [name for name, (_, ours, *_) in PROPOSED.items() if ours in case.methods][-1]
    methods = [
        [*_COUNTERPARTS.get(name, [name]), *(case.added if name == main else ())]
        for name in figures["published_method"]
    ]
    both = figures.drop(columns=SETTING[1:]).assign(method=methods).explode("method")
    both = both.merge(outcome.summary, on=keys)
    both = both.merge(_best_fits(outcome.results)[[*keys, "best_fit"]], "left", keys)
    both["best_fit"] = both["best_fit"].where(both["statistic"].str.startswith("best fit"))
    return both.assign(verdict=_verdicts(both))[_COLUMNS]


def _best_fits(results: pd.DataFrame) -> pd.DataFrame:
    """Each method's rows for the seed whose coefficients are nearest the truth."""
    errors = results[results["metric"] == "beta_error"].sort_values("value", kind="stable")
    best = errors.drop_duplicates("method")[["method", "seed"]]
    return results.merge(best).rename(columns={"value": "best_fit"})


def _verdicts(both: pd.DataFrame) -> Array:
    """Every figure is an error, so lower is better."""
    rounding = np.where(both["metric"] == "rmse", 0.5, 0.0005)
    excess, margin = (
        both["mean"] - both["published"],
        _STANDARD_ERRORS * both["std_error"] + rounding,
    )
    cases = [margin.isna(), excess < -margin, excess > margin]
    return np.select(cases, ["one seed", "better", "worse"], "level")
