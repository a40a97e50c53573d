"""What every estimator and weighter built on a program shares: from arguments to a program."""

from __future__ import annotations

import math
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from ..alternation import PROVISIONAL, Rule, Settings
from ..common import Array, check_nonnegative, is_constant, location_and_scale
from ..programs import Program

#: A subclass of the paper's program, or anything that is called like one and returns one.
ProgramMaker = Callable[..., Program]

_AUTOMATIC_ROLES = ("balance", "dispersion", "l2")
_PROGRAM_OPTIONS = ("fit_intercept", "balance_mask", "constraints", "binarize", "keep_class_share")
_SWITCHES = ("fit_intercept", "standardize", "keep_class_share", "warm_start")


def keep_arguments(estimator: BaseEstimator, arguments: Mapping[str, Any]) -> None:
    """Store a constructor's ``locals()`` unchanged, as scikit-learn requires."""
    vars(estimator).update({name: value for name, value in arguments.items() if name != "self"})


class ProgramEstimator(BaseEstimator):
    #: The program that it poses, unless its ``program`` argument gives a variant of that.
    paper_program: ClassVar[type[Program]]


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
        return cls(given, estimator.paper_program)

    def settings(self, **fixed: Any) -> Settings:
        names = [field.name for field in fields(Settings) if field.name in self.given]
        return Settings(**{name: self.given[name] for name in names}, **fixed)

    def rule(self, classes: Sequence[Array] = ()) -> Rule:
        fraction = self.given.get("imbalance_fraction", Rule.imbalance_fraction)
        ratio = self.given.get("dispersion_ratio", Rule.dispersion_ratio)
        if not (isinstance(fraction, numbers.Real) and 0 < float(fraction) <= 1):
            raise ValueError(f"imbalance_fraction must be in the range (0, 1]; got {fraction!r}.")
        if not (isinstance(ratio, numbers.Real) and 1 < float(ratio) < math.inf):
            raise ValueError(f"dispersion_ratio must be a number above 1; got {ratio!r}.")
        return Rule(float(fraction), float(ratio), classes)

    def bounds(self) -> tuple[dict[str, float], frozenset[str]]:
        """The bounds, with a provisional number for each automatic one, and those ones' names."""
        bounds, automatic = {}, set()
        for name, role in self.paper.roles.items():
            value, may = self.given.get(name, math.inf), role in _AUTOMATIC_ROLES
            if may and isinstance(value, str) and value == "auto":
                automatic.add(name)
                value = PROVISIONAL
            bounds[name] = check_nonnegative(name, value, " or 'auto'" if may else "")
        return bounds, frozenset(automatic)

    def scaled(self, X: Array) -> Scaled:
        if not self.given["standardize"]:
            return Scaled(X, np.zeros(X.shape[1]), np.ones(X.shape[1]))
        location, scale = location_and_scale(X)
        rows = X - location
        rows[:, is_constant(X.min(axis=0), X.max(axis=0))] = 0.0
        if not self.given.get("fit_intercept", True):  # centring would bring an intercept back
            rows, location = rows + location, np.zeros(X.shape[1])
        rows /= scale
        return Scaled(rows, location, scale)

    def program(self, data: Scaled, y: Array, bounds: Mapping[str, float]) -> Program:
        options = {name: self.given[name] for name in _PROGRAM_OPTIONS if name in self.given}
        if self.given["standardize"] and not isinstance(options.get("binarize", ""), str):
            given = np.asarray(options["binarize"], dtype=float)
            if given.shape in ((), data.location.shape):  # thresholds are in the user's units
                options["binarize"] = (given - data.location) / data.scale
        make: Any = self.paper if self.given.get("program") is None else self.given["program"]
        wrong = not callable(make) or (isinstance(make, type) and not issubclass(make, self.paper))
        if wrong or not isinstance(program := make(data.X, y, **bounds, **options), self.paper):
            raise ValueError(f"program must be a subclass of {self.paper.__name__}; got {make!r}.")
        return program


@dataclass(frozen=True)
class Scaled:
    """X as the program sees it, and the location and scale that were taken out."""

    X: Array
    location: Array
    scale: Array
