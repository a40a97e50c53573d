"""What every estimator and weighter built on a program shares: from arguments to a program."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, ClassVar

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator, clone

from .._common import (
    Array,
    Matrix,
    check_nonnegative,
    column_ranges,
    is_constant,
    location_and_scale,
)
from .._engine import Settings, register_solver, registered
from ..programs import CRLRProgram, DWRProgram, OpenBound, Program, thresholds
from ._automatic import Rule
from ._rows import Treatment

#: A subclass of the paper's program, or anything that is called like one and returns one.
ProgramMaker = Callable[..., Program]

_AUTOMATIC_ROLES = ("balance", "dispersion", "l2")
_PROGRAM_OPTIONS = ("fit_intercept", "balance_mask", "constraints", "binarize", "keep_class_share")
_SWITCHES = ("fit_intercept", "keep_class_share", "warm_start")
#: The ``imbalance_fraction`` and ``dispersion_ratio`` that "auto" starts from, in DWR and CRLR.
_USUAL_RULES = (0.2, 1.25), (0.05, 1.0001)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def keep_arguments(estimator: BaseEstimator, arguments: Mapping[str, Any]) -> None:
    """Store a constructor's ``locals()`` unchanged, as scikit-learn requires."""
    vars(estimator).update({name: value for name, value in arguments.items() if name != "self"})


class CarriesSolvers(BaseEstimator):
    """A registered solver that it names goes with it to another process."""

    def __getstate__(self) -> dict[str, Any]:
        named = (registered(getattr(self, name, None)) for name in ("solver", "beta_solver"))
        methods = [method for method in named if method]
        return super().__getstate__() | ({"_methods": methods} if methods else {})

    def __setstate__(self, state: dict[str, Any]) -> None:
        for method in state.pop("_methods", []):
            register_solver(method.name, method.function, method.takes)
        super().__setstate__(state)


class ProgramEstimator(CarriesSolvers):
    #: The program that it poses, unless its ``program`` argument gives a variant of that.
    paper_program: ClassVar[type[Program]]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


def was_standardized(model: Any) -> bool:
    """Whether a fitted model's bounds apply to z-scores, by request or by ``"auto"``."""
    if not is_auto(model.standardize):
        return bool(model.standardize)
    return "standardize" in (model.bounds_[0] if isinstance(model.bounds_, list) else model.bounds_)


def like(model: Any) -> Any:
    """A clone of a fitted model that scales X as that fit did, whatever bounds it is given."""
    return clone(model).set_params(standardize=was_standardized(model))


def feature_names(estimator: Any) -> list[str]:
    default = [f"x{j}" for j in range(estimator.n_features_in_)]
    return [str(name) for name in getattr(estimator, "feature_names_in_", default)]


@dataclass(frozen=True)
class Arguments:
    """An estimator's constructor arguments, checked, as the loop and the program take them."""

    given: Mapping[str, Any]
    paper: type[Program]

    @classmethod
    def of(cls, estimator: ProgramEstimator) -> Arguments:
        given = estimator.get_params(deep=False)
        for name in _SWITCHES:
            if not isinstance(given.get(name, False), bool | np.bool_):
                raise ValueError(f"{name} must be True or False; got {given[name]!r}.")
        scaling = given.get("standardize", False)
        if not (isinstance(scaling, bool | np.bool_) or is_auto(scaling)):
            raise ValueError(f"standardize must be True, False or 'auto'; got {scaling!r}.")
        return cls(given, estimator.paper_program)

    def with_scaling(self, standardize: bool) -> Arguments:
        return replace(self, given={**self.given, "standardize": standardize})

    @property
    def is_free_of_units(self) -> bool:
        """Whether the balance is automatic, and the user has put no bound in the data's units."""
        bounds, automatic = self.bounds()
        on_beta = (name for name, role in self.paper.roles.items() if role in ("l1", "l2"))
        unbounded = all(bounds[name] == math.inf for name in on_beta)
        return (
            self.paper.bound_for("balance") in automatic and unbounded and self._changes_only_losses
        )

    @property
    def adjustable(self) -> list[str]:
        """The fields of the rule that the user has left open, and that have an effect."""
        automatic, found = self.bounds()[1], []
        for name, role in {
            "imbalance_fraction": "balance",
            "dispersion_ratio": "dispersion",
        }.items():
            used = role == "balance" or self.given.get("scheme") == "joint"
            if used and is_auto(self.given.get(name)) and self.paper.bound_for(role) in automatic:
                found.append(name)
        return found

    def settings(self, **fixed: Any) -> Settings:
        names = [field.name for field in fields(Settings) if field.name in self.given]
        return Settings(**{name: self.given[name] for name in names}, **fixed)

    def rule(self, classes: Sequence[Array] = (), counts: Array | None = None) -> Rule:
        usual = _USUAL_RULES[issubclass(self.paper, CRLRProgram)]
        given = (
            self.given.get(name, "auto") for name in ("imbalance_fraction", "dispersion_ratio")
        )
        fraction, ratio = (first if is_auto(x) else x for x, first in zip(given, usual))
        if not (isinstance(fraction, numbers.Real) and 0 < float(fraction) <= 1):
            raise ValueError(f"imbalance_fraction must be in the range (0, 1]; got {fraction!r}.")
        if not (isinstance(ratio, numbers.Real) and 1 < float(ratio) < math.inf):
            raise ValueError(f"dispersion_ratio must be a number above 1; got {ratio!r}.")
        return Rule(float(fraction), float(ratio), classes, counts=counts)

    @property
    def l1_fraction(self) -> float:
        fraction = self.given.get("l1_fraction", 1.0)
        if not (isinstance(fraction, numbers.Real) and 0 < float(fraction) <= 1):
            raise ValueError(f"l1_fraction must be in the range (0, 1]; got {fraction!r}.")
        return float(fraction)

    def bounds(self) -> tuple[dict[str, float], frozenset[str]]:
        """The bounds, which are open where they are automatic, and the automatic ones' names."""
        bounds: dict[str, float] = {}
        automatic = set()
        for name, role in self.paper.roles.items():
            # The automatic bounds on β come from a ridge fit, which only CRLR has.
            may = role in _AUTOMATIC_ROLES or (role == "l1" and self.paper is CRLRProgram)
            value = self.given.get(name, math.inf)
            if may and is_auto(value):
                automatic.add(name)
                bounds[name] = OpenBound()
            else:
                bounds[name] = check_nonnegative(name, value, " or 'auto'" if may else "")
        return bounds, frozenset(automatic)

    @property
    def _changes_only_losses(self) -> bool:
        make = self.given.get("program") or self.paper
        if not (isinstance(make, type) and issubclass(make, self.paper)):
            return False
        inherited = (name for name in dir(self.paper) if not name.startswith("_"))
        return all(
            getattr(make, name) == getattr(self.paper, name)
            for name in ("__init__", *inherited)
            if name not in ("row_losses", "inverse_link", "bound_for")
        )

    @property
    def terms_ignore_y(self) -> bool:
        """Whether the terms and constraints are known to be the same for every target."""
        return self._changes_only_losses and not self.given.get("keep_class_share")

    @property
    def treatment(self) -> Treatment:
        """The user's own code may tell equal rows apart, and only the papers' terms take counts."""
        if self.given.get("program") in (None, self.paper):
            return "merge" if self.given.get("constraints") is None else "keep"
        return "keep" if self._changes_only_losses else "repeat"

    def scaled(self, X: Matrix, counts: Array | None = None) -> Standardised:
        nothing, centred = np.zeros(X.shape[1]), self.given.get("fit_intercept", True)
        if not self.given["standardize"]:
            return Standardised(X, counts, nothing, np.ones(X.shape[1]))
        location, scale = location_and_scale(X, counts)
        if sparse.issparse(X):
            rows = sparse.csr_array((X.data / scale[X.indices], X.indices, X.indptr), X.shape)
            return Standardised(rows, counts, nothing, scale, location / scale if centred else None)
        rows = X - location
        rows[:, is_constant(*column_ranges(X))] = 0.0
        if not centred:  # centring would bring an intercept back
            rows, location = rows + location, nothing
        rows /= scale
        return Standardised(rows, counts, location, scale)

    def program(self, data: Standardised, y: Array, bounds: Mapping[str, float]) -> Program:
        options = {name: self.given[name] for name in _PROGRAM_OPTIONS if name in self.given}
        if self.given["standardize"] and not isinstance(options.get("binarize", ""), str):
            given = np.asarray(options["binarize"], dtype=float)
            if given.shape in ((), data.location.shape):  # thresholds are in the user's units
                options["binarize"] = (given - data.location) / data.scale
        if data.means is not None:
            self._as_if_centred(data, bounds, options)
        if data.counts is not None:
            options["sample_weight"] = data.counts
        make: Any = self.paper if self.given.get("program") is None else self.given["program"]
        wrong = not callable(make) or (isinstance(make, type) and not issubclass(make, self.paper))
        if wrong or not isinstance(program := make(data.X, y, **bounds, **options), self.paper):
            raise ValueError(f"program must be a subclass of {self.paper.__name__}; got {make!r}.")
        return program

    def _as_if_centred(
        self, data: Standardised, bounds: Mapping[str, float], options: dict[str, Any]
    ) -> None:
        """With an intercept, only automatic thresholds and DWR's inexact total see the origin."""
        if self.paper is DWRProgram and bounds["lambda4"] > 0:
            raise ValueError(
                "standardize=True cannot centre a sparse X, and DWR's balance term depends on the "
                "origin unless the weights' total is exact. Use lambda4=0, or a dense X."
            )
        if isinstance(options.get("binarize"), str):
            options["binarize"] = thresholds(data.X, options["binarize"], data.counts, data.means)


@dataclass(frozen=True)
class Standardised:
    """X as the program sees it, and the location and scale that were taken out."""

    X: Matrix
    counts: Array | None
    location: Array
    scale: Array
    #: For a sparse X, which cannot be centred: the means that would have been taken out.
    means: Array | None = None
