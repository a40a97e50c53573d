"""Turn what was asked for into cases and cells, and refuse what cannot run before anything does."""

from __future__ import annotations

import inspect
import os
import re
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.multiclass import type_of_target
from sklearn.utils.validation import check_consistent_length

from ..._common import Location, check_count, option
from ...about import STUDIES
from ...baselines import AuthorsDGBR
from ...deep import DGBR, has_jax, require_jax
from ...programs import check_binary
from ..running import Cell, fingerprint
from ._papers import MULTIPLIERS, QUICK_SEEDS, SIMULATED
from ._real import king_county_case, office_caltech_cases, real_cases
from ._scoring import score
from ._study import SETTING, Case, Split, Study

Settings = Sequence[Mapping[str, Any]]


def plan(
    study: str | Study,
    quick: bool,
    repeats: int | None,
    data: Location | None,
    methods: Mapping[str, Any] | None,
    settings: Settings | None,
    only: Sequence[str] | None = None,
    against: str | None = None,
) -> list[Case]:
    if repeats is not None:
        check_count("repeats", repeats, 1)
    added, further = _check_methods({} if methods is None else methods), _check_settings(settings)
    if isinstance(study, Study):
        if data is not None:
            raise ValueError("A study of your own draws its data, so it takes no data folder.")
        cases = _own_cases(study, quick, further)
    else:
        cases = _built_in_cases(study, quick, data, further)
    unique = {str(case.labels): case for case in reversed(cases)}
    cases = [case for case in cases if unique[str(case.labels)] is case]
    for name, estimator in added.items():
        cases = _add(cases, name, estimator)
    cases = _chosen(cases, only, against, added)
    most = QUICK_SEEDS if quick else np.inf
    return [replace(case, repeats=repeats or int(min(case.repeats, most))) for case in cases]


def _chosen(
    cases: list[Case], only: Sequence[str] | None, against: str | None, added: Collection[str]
) -> list[Case]:
    """The cases with only the methods that the user names, in any of the three ways."""
    known = list(dict.fromkeys(name for case in cases for name in (*case.methods, *case.added)))
    named = [only] if isinstance(only, str) else [*(only or ())]
    named += [] if against is None else [against]
    if unknown := [name for name in named if name not in known]:
        raise ValueError(f"The study has no method {unknown[0]!r}; it has {'; '.join(known)}.")
    if only is None:
        return cases
    if not (wanted := {*named, *added}):
        raise ValueError(f"{option('only')} must name at least one method.")

    def narrow(case: Case) -> Case:
        methods, others = (
            {name: each for name, each in group.items() if name in wanted}
            for group in (case.methods, case.added)
        )
        return replace(
            case, methods=methods, added=others, narrowed=len(methods) < len(case.methods)
        )

    return [case for case in map(narrow, cases) if case.methods or case.added]


def cells(case: Case) -> list[Cell]:
    size = {}
    if missing := {"n", "p"} - set(case.labels):  # the first seed's size stands for them all
        size = {name: k for name, k in zip("np", np.shape(case.draw(0).X)) if name in missing}
    shared = {"draw": case.draw, "size": size, "tabled": case.tabled}
    return [
        Cell(
            score,
            {**case.labels, "seed": seed},
            {**shared, "seed": seed, "methods": each},
            key,
            [{**size, "method": name} for name in each],
        )
        for seed in range(case.repeats)
        for each, key in case.groups
    ]


def _built_in_cases(
    study: str, quick: bool, data: Location | None, further: Settings
) -> list[Case]:
    if study not in (*STUDIES, "all"):
        raise ValueError(f"study must be one of {', '.join(STUDIES)} or all; got {study!r}.")
    if data is not None and study not in ("crlr", "srdo", "real", "all"):
        raise ValueError(f"The {study} study generates its data, so it takes no data folder.")
    if further and study not in SIMULATED:
        raise ValueError(f"Settings go with one of {', '.join(SIMULATED)}, and not with {study}.")
    folder, cases = data or os.environ.get("STABLECVX_DATA"), []
    if study == "real" and not folder:
        raise ValueError(
            f"The real study needs the public files: give {option('data')} or STABLECVX_DATA."
        )
    if study == "dgbr":
        require_jax()
    for name in SIMULATED if study == "all" else {study} & set(SIMULATED):
        if name == "dgbr" and not has_jax():
            warnings.warn("The dgbr study is left out, as it needs the [deep] extra.", stacklevel=4)
            continue
        grid, make = SIMULATED[name]
        cases += grid(quick) + [_further_case(make, setting) for setting in further]
        try:
            if name == "srdo" and folder:
                cases.append(king_county_case(folder))
            elif name == "crlr" and folder and not quick:
                cases += office_caltech_cases(folder)
        except FileNotFoundError:  # the report says that it is left out
            if data is not None and (name == "srdo" or study == "crlr"):
                raise
    if study == "all" and not folder:
        warnings.warn("The real study is left out, as no data folder was given.", stacklevel=4)
    return cases + (real_cases(quick, folder) if folder and study in ("real", "all") else [])


def _further_case(make: Callable[..., Case], setting: Mapping[str, Any]) -> Case:
    known = inspect.signature(make).parameters
    for name, value in setting.items():
        if name not in known:
            raise ValueError(f"Unknown setting {name!r}; choose from {', '.join(known)}.")
        if isinstance(known[name].default, Real) and not isinstance(value, Real):
            raise ValueError(f"The setting {name} must be a number; got {value!r}.")
    # So r=2 and r=2.0 are one setting.
    floats = {k: float(v) for k, v in setting.items() if isinstance(known[k].default, float)}
    case = replace(make(**{**setting, **floats}), origin="yours")
    case.draw(0)
    return case


def _own_cases(study: Study, quick: bool, further: Settings) -> list[Case]:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]*", str(study.name)):
        raise ValueError(f"A study's name takes letters, digits, - and _; got {study.name!r}.")
    if study.name.lower() in (*STUDIES, "all"):
        raise ValueError(f"The name {study.name!r} is taken by a built-in study.")
    check_count("repeats", study.repeats, 1)
    methods, own = _check_methods(study.methods), _check_settings(study.settings)
    if not (methods and own):
        raise ValueError("A study needs at least one method and one setting.")
    cases, classifies = [], _classifies(next(iter(methods.values())))
    for setting in [*own[: 1 if quick else None], *({**own[0], **each} for each in further)]:
        try:
            inspect.signature(study.draw).bind(0, **setting)
        except TypeError as error:
            raise ValueError(f"The study's draw cannot take {dict(setting)}: {error}.") from None
        draw = partial(study.draw, **setting)
        _check_split(draw(0), classifies)
        columns = {k: v for k, v in setting.items() if k in SETTING[2:] and isinstance(v, Real)}
        problem = ", ".join(f"{k}={v}" for k, v in setting.items() if k not in columns)
        labels = {"study": study.name, "problem": problem or study.name, **columns}
        key = fingerprint(draw)
        cases.append(Case(labels, draw, {}, classifies, study.repeats, key, "yours", study.shift))
    for name, estimator in methods.items():
        cases = _add(cases, name, estimator)
    return cases


def _check_split(split: Any, classifies: bool) -> None:
    if not isinstance(split, Split):
        raise ValueError(f"The study's draw must return a Split; got {type(split).__name__}.")
    check_consistent_length(split.X, split.y)
    check_consistent_length(split.X_test, split.y_test, split.environment)
    if classifies and type_of_target(split.y) not in ("binary", "multiclass"):
        raise ValueError("The study's methods are classifiers, but its y does not hold classes.")


def _check_settings(settings: Any) -> Settings:
    if settings is None:
        return []
    if not (isinstance(settings, Sequence) and all(isinstance(s, Mapping) for s in settings)):
        raise ValueError(f"settings must be a list such as [{{'n': 500}}]; got {settings!r}.")
    return settings


def _check_methods(methods: Any) -> Mapping[str, Any]:
    if not isinstance(methods, Mapping):
        raise ValueError(f"methods must map names to estimators; got {methods!r}.")
    for name, estimator in methods.items():
        if not (isinstance(name, str) and name.strip()):
            raise ValueError(f"A method's name must be text; got {name!r}.")
        if isinstance(estimator, type):
            raise ValueError(f"Method {name!r} is a class; give {estimator.__name__}() instead.")
        if not (hasattr(estimator, "fit") and hasattr(estimator, "predict")):
            raise ValueError(f"Method {name!r} is not an estimator with fit and predict.")
        if _classifies(estimator) and not hasattr(estimator, "predict_proba"):
            raise ValueError(
                f"Method {name!r} has no predict_proba, and classifiers are scored by their "
                "probabilities. Wrap it in scikit-learn's CalibratedClassifierCV."
            )
    return methods


def _classifies(estimator: Any) -> bool:
    tagged = isinstance(estimator, BaseEstimator) and is_classifier(estimator)
    return tagged or hasattr(estimator, "predict_proba")


def _add(cases: list[Case], name: str, estimator: Any) -> list[Case]:
    """Give the estimator to every case of its kind."""
    classifies = _classifies(estimator)

    def takes(case: Case) -> bool:
        return case.classifies == classifies and case.labels["problem"] != MULTIPLIERS

    if not any(map(takes, cases)):
        kinds = ("classifier", "regressor") if classifies else ("regressor", "classifier")
        raise ValueError(f"Method {name!r} is a {kinds[0]}, and this study needs a {kinds[1]}.")
    for case in filter(takes, cases):
        if name in case.methods or name in case.added:
            raise ValueError(f"The study already has a method named {name!r}; choose another name.")
        if isinstance(estimator, DGBR | AuthorsDGBR):
            require_jax()
            if getattr(estimator, "binarize", None) is None:
                try:
                    check_binary(np.asarray(case.draw(0).X, dtype=float))
                except ValueError as error:
                    where = case.labels["problem"]
                    raise ValueError(f"Method {name!r} cannot run on {where}: {error}") from None
    return [replace(c, added={**c.added, name: estimator}) if takes(c) else c for c in cases]
