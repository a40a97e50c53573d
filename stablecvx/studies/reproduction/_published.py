"""The papers' own figures, and ours beside them."""

from __future__ import annotations

from collections.abc import Sequence
from importlib.resources import files

import numpy as np
import pandas as pd
from scipy.stats import t

from ..._common import Array
from ._methods import AS_PUBLISHED, SELECT_LOGISTIC, SELECT_NETWORK, SELECT_OLS
from ._study import SETTING, Outcome

_CITATIONS = {
    "DWR": "Kuang, Xiong, Cui, Athey and Li, AAAI 2020",
    "DGBR": "Kuang, Cui, Athey, Xiong and Li, KDD 2018",
    "CRLR": "Shen, Cui, Kuang, Li and Chen, ACM Multimedia 2018",
    "SRDO": "Shen, Cui, Zhang and Kuang, AAAI 2020",
}
#: What stands here for each paper's own method, the authors' algorithm first.
PROPOSED = {
    "DWR": ("DWR, authors", "DWR", SELECT_OLS),
    "GBR": ("GBR, authors", AS_PUBLISHED, "CRLR", "CRLR, tuned", SELECT_LOGISTIC),
    "DGBR": ("DGBR, authors", "DGBR", SELECT_NETWORK),
    "SRDO": ("SRDO, authors", "SRDO", "Decorrelator", "Decorrelator, 0.1%"),
}
#: The published method that each study is about. The user's methods are set against it.
_SUBJECTS = {"dwr": "DWR", "crlr": "GBR", "dgbr": "DGBR", "srdo": "SRDO"}
#: The number of training sets behind a published mean, or from which a best fit was chosen.
_TRAINING_SETS = {"DWR": 50, "SRDO": 30}
#: With fewer seeds than this, their spread is too uncertain for a verdict.
_FEWEST_SEEDS = 5
#: The spread of this many fits nearest the true β shows how much a best fit owes to chance.
_NEAREST = 5
_COLUMNS = [
    *(*SETTING, "environment", "metric", "published_method", "published", "statistic", "method"),
    *("here", "mean", "std_error", "repeats", "best_fit", "margin", "verdict", "source"),
]


def published() -> pd.DataFrame:
    """The four papers' figures, one to a row.

    ``paper``, ``citation`` and ``source`` say where a ``value`` stands, and ``provenance`` whether
    it is printed or was read from a figure. ``statistic`` says whether it is a mean over training
    sets, is of one run, or belongs to the fit nearest the true beta. The other columns are as in
    the results.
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
    subject = _SUBJECTS[case.labels["study"]]
    counterparts = {subject: [*PROPOSED[subject], *case.added], "LR": ["Logistic, authors"]}
    methods = [counterparts.get(name, [name]) for name in figures["published_method"]]
    both = figures.drop(columns=SETTING[1:]).assign(method=methods).explode("method")
    both = both[both["published_method"].isin(PROPOSED) == (both["published_method"] == subject)]
    tabled = _as_tabled(outcome)
    both = both.merge(tabled.summary, on=keys).merge(_best_fits(tabled.results), "left", keys)
    both["best_fit"] = both["best_fit"].where(_of_best_fit(both))
    both["here"] = both["best_fit"].where(_of_best_fit(both), both["mean"])
    both["margin"] = _margins(both)
    return both.assign(verdict=_verdicts(both))[_COLUMNS]


def _as_tabled(outcome: Outcome) -> Outcome:
    """The figures under the protocol of the paper's table take the place of the usual ones."""
    rows = outcome.results.assign(metric=outcome.results["metric"].str.removeprefix("table_"))
    keys = ["method", "seed", "environment", "metric"]
    return Outcome(outcome.case, rows.drop_duplicates(keys, keep="last"))


def _best_fits(results: pd.DataFrame) -> pd.DataFrame:
    """Each method's figures for the seed whose coefficients are nearest the truth."""
    errors = results[results["metric"] == "beta_error"].sort_values("value", kind="stable")
    nearest = errors.groupby("method").head(_NEAREST)[["method", "seed"]].merge(results)
    figures = nearest.groupby(["method", "environment", "metric"])["value"]
    return figures.agg(best_fit="first", best_fit_spread="std").reset_index()


def _of_best_fit(both: pd.DataFrame) -> pd.Series:
    return both["statistic"].str.startswith("best fit")


def _margins(both: pd.DataFrame) -> Array:
    """How far the two figures could differ by chance, 19 times in 20, if the methods were one.

    Both figures are random. The published one is taken to have our method's spread over seeds.
    The margin is NaN where there are too few seeds, and a best fit needs as many as the paper had.
    """
    seeds, theirs = both["repeats"], both["paper"].map(_TRAINING_SETS).astype(float)
    runs = theirs.where(both["statistic"] == "mean", 1)
    of_mean = t.ppf(0.975, seeds - 1) * both["std_error"] * np.sqrt(1 + seeds / runs)
    of_best = t.ppf(0.975, _NEAREST - 1) * both["best_fit_spread"] * np.sqrt(2)
    margins = np.where(
        _of_best_fit(both), of_best.where(seeds >= theirs), of_mean.where(seeds >= _FEWEST_SEEDS)
    )
    return margins + np.where(both["metric"] == "rmse", 0.5, 0.0005)  # the figure's rounding


def _verdicts(both: pd.DataFrame) -> Array:
    """Every figure is an error, so lower is better."""
    excess, margin = both["here"] - both["published"], both["margin"]
    cases = [excess.isna(), margin.isna(), excess < -margin, excess > margin]
    return np.select(cases, ["no coefficients", "too few seeds", "better", "worse"], "level")
