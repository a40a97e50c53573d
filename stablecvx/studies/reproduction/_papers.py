"""The papers' grids, and our further settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from ... import datasets
from ...estimators import PenalizedDWR
from ._dwr_table import RATES, table_figures
from ._methods import AS_PUBLISHED, SELECT_LOGISTIC, SELECT_NETWORK, SELECT_OLS, named
from ._scenes import scenes_case, scenes_cases
from ._study import Case, Split

_AGREEMENTS = tuple(round(0.1 * step, 1) for step in range(1, 10))
_CORRELATIONS = tuple(round(0.2 * step - 0.9, 1) for step in range(10))
RATE, _AGREEMENT, _CORRELATION = "test bias rate r", "test agreement r", "test correlation ρ"

#: Problems whose figure is not the usual one.
MULTIPLIERS, TOY = "balance multiplier", "two features"
QUICK_SEEDS = 3

#: The KDD code averages ten test sets at each rate. One set of ten times the rows does the same.
_KDD_TEST_ROWS = 20_000

_DWR = (
    *("OLS", "Lasso", "Ridge", "IILasso", "Huber"),
    *("DWR", "DWR, two-stage", "DWR, no balance", SELECT_OLS),
)
_DWR_BALANCES = ("DWR, balance 5%", "DWR, balance 50%")
_DGBR = ("Logistic, authors", "DLR", "CRLR", "DGBR, authors", "DGBR", SELECT_NETWORK)
_CRLR = (
    *("Logistic", "Logistic, tuned", "Logistic L1", "Logistic, authors", "SVM", "Perceptron"),
    *("Two-Step", "CRLR, authors", "GBR, authors", AS_PUBLISHED, "CRLR", "CRLR, tuned"),
    SELECT_LOGISTIC,
)
_CRLR_ABLATIONS = (
    *("Logistic", "Logistic, tuned", "Logistic L1", "CRLR", "CRLR, two-stage", "CRLR, no balance"),
    *("CRLR, class share", "CRLR, balance 20%", "CRLR, balance 1%"),
    *("CRLR, loose", "CRLR, loose, class share"),
)
SRDO_METHODS = ("OLS", "Lasso", "Elastic Net", "ULasso", "IILasso", "SRDO", "Decorrelator")
_PRODUCT_SIZES = [(4000, 0.8), (1000, 0.8), (4000, 0.5), (4000, 0.9)]


def _simulated(
    study: str,
    problem: str,
    draw: Callable[..., Split],
    size: tuple[int, int, float],
    methods: Mapping[str, Any],
    repeats: int,
    shift: str,
) -> Case:
    where = dict(zip(("n", "p", "bias"), size))
    labels = {"study": study, "problem": problem, **where}
    classifies = shift == _AGREEMENT
    case = Case(labels, partial(draw, **where), {}, classifies, repeats, None, shift=shift)
    return _with(case, methods)


def _from_paper(case: Case, paper: str, problem: str | None = None) -> Case:
    return replace(case, origin="paper", source=(paper, problem or case.labels["problem"]))


def _draw_dwr(seed: int, structure: str, outcome: str, **size: Any) -> Split:
    make = partial(datasets.make_selection_bias, structure=structure, outcome=outcome)
    split, p = Split.simulate(make, seed, **size, tests=RATES), size["p"]
    return replace(split, biased=np.arange(p) >= p - max(1, p // 10))


def dwr_case(
    n: int = 2000,
    p: int = 10,
    r: float = 1.7,
    structure: str = "independent",
    outcome: str = "poly",
) -> Case:
    draw = partial(_draw_dwr, structure=structure, outcome=outcome)
    methods = named(*_DWR, "DWR, authors", "True beta")
    return _simulated("dwr", f"{structure}, {outcome}", draw, (n, p, r), methods, 50, RATE)


def dwr_cases(quick: bool) -> list[Case]:
    centre = (2000, 10, 1.7)
    shared = [centre, (1000, 10, 1.7), (4000, 10, 1.7), (2000, 10, 1.5), (2000, 10, 2.0)]
    table = [*shared, (2000, 20, 1.5), (2000, 40, 1.5)]
    cases = [_from_paper(dwr_case(*size), "DWR") for size in table[: 1 if quick else None]]
    cases = [replace(x, tabled=partial(table_figures, p=x.labels["p"])) for x in cases]
    cases[0] = _with(cases[0], {**cases[0].methods, **named(*_DWR_BALANCES, "DWR, tuned")})
    # The multipliers are of the mean loss, and the printed loss is a sum.
    sweep = {f"{mu:g}": PenalizedDWR(mu2=mu * centre[0]) for mu in (0.01, 0.1, 1, 10, 100)}
    labels = {**cases[0].labels, "problem": MULTIPLIERS}
    cases.append(
        replace(_with(cases[0], sweep), labels=labels, source=None, tabled=None, repeats=20)
    )
    for size, outcome, structure in product(
        [centre] if quick else [*shared, (2000, 20, 1.7), (2000, 40, 1.7)],
        ["poly"] if quick else ["poly", "exp"],
        datasets.STRUCTURES,
    ):
        if (structure, outcome) != ("independent", "poly") or size not in table:
            rules = _DWR_BALANCES if size == centre else ()
            case = _with(dwr_case(*size, structure, outcome), named(*_DWR, *rules, "True beta"))
            cases.append(replace(case, repeats=10))
    return cases


def _with(case: Case, methods: Mapping[str, Any]) -> Case:
    return replace(case, methods=methods, fingerprint=list(methods))


def _draw_logistic(seed: int, structure: str, protocol: str, **size: Any) -> Split:
    """Without beta: products of features decide the label too, so no linear model is true."""
    make = partial(datasets.make_logistic_selection_bias, structure=structure, protocol=protocol)
    split = Split.simulate(make, seed, **size, tests=_AGREEMENTS, test_rows=_KDD_TEST_ROWS)
    return replace(split, beta=None)


def dgbr_case(
    n: int = 2000,
    p: int = 20,
    r: float = 0.75,
    structure: str = "independent",
    protocol: str = "published",
) -> Case:
    draw = partial(_draw_logistic, structure=structure, protocol=protocol)
    problem = f"logistic, {structure}" + f", {protocol}" * (protocol != "published")
    repeats = 10 if p <= 20 else 5  # a wide setting takes minutes for each seed
    return _simulated("dgbr", problem, draw, (n, p, r), named(*_DGBR), repeats, _AGREEMENT)


def crlr_case(
    n: int = 2000,
    p: int = 20,
    r: float = 0.75,
    structure: str = "independent",
    protocol: str = "published",
) -> Case:
    case = _with(dgbr_case(n, p, r, structure, protocol), named(*_CRLR))
    return replace(case, labels={**case.labels, "study": "crlr"}, repeats=10)


def _kdd_cases(make: Callable[..., Case], quick: bool) -> list[Case]:
    settings: list[tuple[Any, ...]] = [*product((2000, 1000, 4000), [20], (0.75, 0.65, 0.85))]
    settings += [(4000, 40, 0.75), (4000, 80, 0.75)]
    settings += [(2000, 20, 0.75, "s_to_v"), (2000, 20, 0.75, "v_to_s")]
    return [_from_paper(make(*setting), "DGBR") for setting in settings[: 1 if quick else None]]


def dgbr_cases(quick: bool) -> list[Case]:
    return _kdd_cases(dgbr_case, quick)


def crlr_cases(quick: bool) -> list[Case]:
    draw = partial(Split.simulate, datasets.make_binary_selection_bias, tests=_AGREEMENTS)
    sizes = [(2000, 10, 0.85), (2000, 20, 0.85), (500, 10, 0.85), (2000, 10, 0.7)]
    ablations = [
        _simulated("crlr", "binary", draw, size, named(*_CRLR_ABLATIONS), 20, _AGREEMENT)
        for size in sizes[: 1 if quick else None]
    ]
    return _kdd_cases(crlr_case, quick) + ablations


def srdo_case(n: int = 1000, p: int = 10, rho: float = 0.9, bias_term: str = "sign") -> Case:
    make = partial(datasets.make_collinear, bias_term=bias_term)
    draw = partial(Split.simulate, make, tests=_CORRELATIONS)
    problem = "collinear" if bias_term == "product" else f"collinear, {bias_term}"
    methods = named(*SRDO_METHODS, "SRDO, authors", "Decorrelator, 0.1%")
    return _simulated("srdo", problem, draw, (n, p, rho), methods, 30, _CORRELATION)


def srdo_cases(quick: bool) -> list[Case]:
    table = [(1000, 0.9), (1000, 0.5), (1000, 0.7), (500, 0.9), (2000, 0.9), (10000, 0.9)]
    cases = [
        _from_paper(srdo_case(n, 10, rho, term), "SRDO", "collinear")
        for term in ("sign", "linear")
        for n, rho in table[: 1 if quick else None]
    ]
    for rho in (0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95):
        case = _with(srdo_case(1000, 2, rho), named("OLS", "SRDO", "Decorrelator"))
        cases.append(replace(case, labels={**case.labels, "problem": TOY}))
    for index, (n, rho) in enumerate(_PRODUCT_SIZES[: 1 if quick else None]):
        methods = named(*SRDO_METHODS, *["SRDO, authors"] * (index == 0))
        cases.append(replace(_with(srdo_case(n, 10, rho, "product"), methods), repeats=20))
    return cases


#: For each simulated study: its cases, and the case for a setting.
SIMULATED: dict[str, tuple[Callable[[bool], list[Case]], Callable[..., Case]]] = {
    "dwr": (dwr_cases, dwr_case),
    "crlr": (crlr_cases, crlr_case),
    "dgbr": (dgbr_cases, dgbr_case),
    "srdo": (srdo_cases, srdo_case),
    "scenes": (scenes_cases, scenes_case),
}
