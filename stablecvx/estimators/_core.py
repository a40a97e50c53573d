"""What every estimator and weighter built on a program shares."""

from __future__ import annotations

import math
import warnings
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, ClassVar, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import ConvergenceWarning

from ..alternation._certificate import FEASIBILITY
from ..alternation._fit import Solution
from ..alternation._settings import Rule, Settings
from ..errors import WeightWarning
from ..programs import Program
from ..programs._design import Array, location_and_scale
from ..programs._limits import check_nonnegative
from . import _warnings

_AUTOMATIC_ROLES = ("balance", "dispersion", "l2")
_PROGRAM_OPTIONS = ("fit_intercept", "balance_mask", "constraints", "binarize", "keep_class_share")


def keep_arguments(estimator: BaseEstimator, arguments: Mapping[str, Any]) -> None:
    """Store a constructor's ``locals()`` unchanged, as scikit-learn requires."""
    vars(estimator).update({name: value for name, value in arguments.items() if name != "self"})


class ProgramEstimator(BaseEstimator):
    """Turns constructor arguments into a program and settings, and a solution into attributes."""

    _program: ClassVar[type[Program]]
    _rule = Rule()
    standardize: bool

    def _arguments(self) -> dict[str, Any]:
        arguments = self.get_params(deep=False)
        for name in ("fit_intercept", "standardize", "keep_class_share", "warm_start"):
            if not isinstance(arguments.get(name, False), bool | np.bool_):
                raise ValueError(f"{name} must be True or False; got {arguments[name]!r}.")
        return arguments

    def _settings(self, **fixed: Any) -> Settings:
        arguments = self._arguments()
        names = [field.name for field in fields(Settings)]
        given = {name: arguments[name] for name in names if name in arguments}
        return Settings(**given, **fixed, rule=self._rule)

    def _with_rule(self, share: float, room: float | None = None) -> Self:
        """Vary what "auto" means, so that a setting carries over from one data set to another."""
        self._rule = Rule(share, room)
        return self

    def _bounds(self) -> tuple[dict[str, float], frozenset[str]]:
        """The numeric bounds, with inf for the automatic ones, and those ones' names."""
        arguments, bounds, automatic = self._arguments(), {}, set()
        for name, role in self._program._roles.items():
            value, may = arguments.get(name, math.inf), role in _AUTOMATIC_ROLES
            if may and isinstance(value, str) and value == "auto":
                automatic.add(name)
                value = math.inf
            bounds[name] = check_nonnegative(name, value, " or 'auto'" if may else "")
        return bounds, frozenset(automatic)

    def _scaled(self, X: Array) -> tuple[Array, Array, Array]:
        """X as the program sees it, and the location and scale that were taken out."""
        if not self.standardize:
            return X, np.zeros(X.shape[1]), np.ones(X.shape[1])
        location, scale = location_and_scale(X)
        if not self._arguments().get("fit_intercept", True):
            location = np.zeros(X.shape[1])  # centring would bring an intercept back
        scaled = X - location
        scaled /= scale
        return scaled, location, scale

    def _build(
        self, X: Array, y: Array, bounds: Mapping[str, float], location: Array, scale: Array
    ) -> Program:
        arguments = self._arguments()
        options = {name: arguments[name] for name in _PROGRAM_OPTIONS if name in arguments}
        if self.standardize and not isinstance(options.get("binarize", ""), str):
            given = np.asarray(options["binarize"], dtype=float)
            if given.shape in ((), location.shape):  # thresholds are in the user's units
                options["binarize"] = (given - location) / scale
        return self._program(X, y, **bounds, **options)  # type: ignore[arg-type]

    def _names(self) -> list[str]:
        default = [f"x{j}" for j in range(self.n_features_in_)]
        return [str(name) for name in getattr(self, "feature_names_in_", default)]

    def _notes(self, program: Program, solution: Solution) -> list[str]:
        names, balance = self._names(), solution.bounds[program._name("balance")]
        if balance == math.inf and np.ptp(solution.W) == 0:
            return []  # uniform weights are what was asked for
        notes = _warnings.about_weights(solution.W, program.X, names)
        if not self.standardize:
            notes += _warnings.about_scales(solution, names)
        return notes

    def _announce(self, solutions: list[Solution], notes: list[str]) -> None:
        self.warnings_ = list(dict.fromkeys(notes))
        for note in self.warnings_:
            warnings.warn(note, WeightWarning, stacklevel=4)
        for certificate in (solution.certificate for solution in solutions):
            if not certificate.converged:
                message = f"{type(self).__name__} did not converge. {certificate}"
                if certificate.max_violation > FEASIBILITY and not self.standardize:
                    message += " Columns far from 0 lose digits in it; try standardize=True."
                self.warnings_.append(message)
                warnings.warn(message, ConvergenceWarning, stacklevel=4)
