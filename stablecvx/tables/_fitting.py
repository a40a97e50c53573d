"""Fit a model to a prepared table, and describe the result."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression

from .._common import Array, check_mask, location_and_scale, option, quietly, unlinked_program
from ..errors import WeightWarning
from ..estimators import CRLR, DWR
from ..evaluation import Evaluation, bootstrap, evaluate
from ..metrics import effective_sample_size
from ..selection import Selected, StableSelector
from ..tuning import CRLRCV, DWRCV, without_weights
from ..weighting import SRDO, Reweighted
from ._training import Training


@dataclass(frozen=True)
class Fitted:
    """``test`` holds the rows to score on, with their environments, if there are any."""

    method: str
    model: Any
    data: Training
    test: tuple[Any, Any, Any] | None
    notes: list[str]
    #: From `bootstrap`, if they were asked for.
    intervals: pd.DataFrame | None = None

    @classmethod
    def of(
        cls, data: Training, tune: bool, parameters: Mapping[str, Any], notes: list[str]
    ) -> Fitted:
        method = data.recipe.method or ("crlr" if data.classes else "dwr")
        model, resamples = _model(method, data, tune, parameters), data.recipe.bootstrap
        if resamples and len(data.classes) > 2:
            raise ValueError(f"{option('bootstrap')} takes a regression, or only two classes.")
        groups = None if data.environment is None else data.environment[data.train]
        several = tune and groups is not None and len(set(groups)) > 1
        model.fit(*data.rows, *[groups] * several)
        if data.classes not in ([], ["0", "1"]):
            coded = ", ".join(f"{index} = {label}" for index, label in enumerate(data.classes))
            which = " Coefficients are for class 1." * (len(data.classes) == 2)
            notes.append(f"Classes: {coded}.{which}")
        intervals = None
        if resamples:
            options: dict[str, Any] = {"groups": groups if several else None, "random_state": 0}
            with quietly(WeightWarning):  # the fit above has given them
                intervals = bootstrap(model, *data.rows, n_resamples=resamples, **options)
        return cls(method, model, data, _test_rows(data, notes), notes, intervals)

    @cached_property
    def scores(self) -> dict[str, Evaluation]:
        if self.test is None:
            return {}
        models = {
            self.method: self.model,
            "unweighted": without_weights(self.model, *self.data.rows),
        }
        return {name: evaluate(model, *self.test) for name, model in models.items()}

    def per_problem(self, attribute: str) -> list[Any]:
        """One value, or with several classes one for each; none for a method with no program."""
        value = getattr(self.model, attribute, [])
        return value if isinstance(value, list) else [value]

    @property
    def weights(self) -> pd.DataFrame:
        """A row for each row of the table, which is empty if that was not trained on."""
        weights, rows = np.atleast_2d(self.model.weights_), self.data.usable.copy()
        rows[self.data.usable] = self.data.train
        names = ["weight"] if len(weights) == 1 else [f"weight_{c}" for c in self.data.classes]
        return self.data.table.spread(rows, dict(zip(names, weights)))

    @property
    def details(self) -> dict[str, Any]:
        model, data = self.model, self.data

        def each(values: Any) -> Any:
            if not len(values):
                return None
            return dict(zip(data.classes, values)) if len(values) > 1 else values[0]

        rows, ends = np.atleast_2d(model.coef_), None
        if self.intervals is not None:
            ends = self.intervals[["lower", "upper"]].set_axis(["low", "high"], axis=1)
        return {
            "method": self.method,
            "target": data.target,
            "classes": data.classes,
            "n_rows": int(data.train.sum()),
            "coefficients": each([dict(zip(data.X.columns, row)) for row in rows]),
            "intercept": each(np.atleast_1d(model.intercept_)),
            "intervals": None if ends is None else ends.iloc[:-1].to_dict("index"),
            "intercept_interval": None if ends is None else ends.iloc[-1].to_dict(),
            "resamples": data.recipe.bootstrap,
            "bounds": each(self.per_problem("bounds_")),
            "duals": each(self.per_problem("duals_")),
            "certificate": each([x.to_dict() for x in self.per_problem("certificate_")]),
            "objective": each(self.per_problem("objective_")),
            "solver": getattr(model, "solver_", None),
            "effective_sample_size": each(
                [*map(effective_sample_size, np.atleast_2d(model.weights_))]
            ),
            "choice": getattr(model, "choice_", None),
            "adjustments": getattr(model, "adjustments_", []),
            "selection": model[0].ties_.to_dict("index") if self.method == "select" else None,
            "warnings": getattr(model, "weighter_", model).warnings_,
            "unlinked_program": unlinked_program(model),
            "notes": self.notes,
            "evaluation": {name: score.to_dict() for name, score in self.scores.items()},
        }


def _model(method: str, data: Training, tune: bool, given: Mapping[str, Any]) -> Any:
    if method in ("srdo", "select"):
        if tune:
            raise ValueError(
                f"{option('tune', True)} does not apply to {option('method', method)}."
            )
        final = _Logistic(max_iter=1000) if data.classes else LinearRegression()
        task = "classification" if data.classes else "regression"
        model = (
            Reweighted(SRDO(columns=_numeric(data), random_state=0), final)
            if method == "srdo"
            else StableSelector(task=task, balance_mask=data.encoder.balance_mask)
        )
        given = {
            name: value for name, value in given.items() if (name, value) != ("standardize", True)
        }
    else:
        kinds = {"dwr": (DWR, DWRCV), "crlr": (CRLR, CRLRCV)}[method]
        model = kinds[tune](standardize=True, balance_mask=data.encoder.balance_mask)
    how, known = method + f" with {option('tune', True)}" * tune, model.get_params()
    if refused := [name for name in given if name not in known]:
        asked = option(refused[0], False if given[refused[0]] is False else None)
        raise ValueError(f"{asked} does not apply to {how}.")
    for name, needs in {"restarts": "n_restarts", "exempt": "balance_mask"}.items():
        if getattr(data.recipe, name) and needs not in known:
            raise ValueError(f"{option(name)} does not apply to {how}.")
    if data.recipe.restarts:
        model.set_params(n_restarts=data.recipe.restarts, random_state=0)
    model.set_params(**given)
    if data.recipe.exempt:
        model.set_params(balance_mask=_exempting(model.balance_mask, data))
    return Selected([("selector", model), ("model", final)]) if method == "select" else model


def _exempting(mask: Any, data: Training) -> Array:
    """The mask without the recipe's pairs of columns, each of which may have several indicators."""
    columns = data.encoder.columns
    sources = np.repeat([each.name for each in columns], [len(each.names) for each in columns])
    mask = check_mask(mask, len(sources)).copy()
    for pair in data.recipe.exempt:
        first, second = names = [data.table.find(name) for name in pair]
        if first == second or not set(names) <= set(sources):
            raise ValueError(
                f"{option('exempt')} takes two features; got {first!r} and {second!r}."
            )
        between = np.outer(sources == first, sources == second)
        mask &= ~(between | between.T)
    return mask


def _numeric(data: Training) -> list[str]:
    """The columns that SRDO may resample alone. One category's indicators must stay together."""
    names = [column.names[0] for column in data.encoder.columns if len(column.names) == 1]
    if not names:
        raise ValueError(f"{option('method', 'srdo')} needs a numeric or two-valued feature.")
    return names


def _test_rows(data: Training, notes: list[str]) -> tuple[Any, Any, Any] | None:
    if data.environment is None:
        return None
    rows = ~data.train
    if not rows.any():
        advice = f"hold environments out with {option('train_env')}"
        notes.append(f"Errors are on the training rows; {advice}.")
        rows = data.train
    return data.X[rows], data.y[rows], data.environment[rows]


class _Logistic(LogisticRegression):
    """Logistic regression on z-scores, with coefficients in X's own units."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> _Logistic:
        location, scale = location_and_scale(np.asarray(X, dtype=float))
        super().fit((X - location) / scale, y, sample_weight)
        self.coef_ /= scale
        self.intercept_ -= self.coef_ @ location
        return self
