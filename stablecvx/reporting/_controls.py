"""Other fits to the same rows, which show where a model's gain comes from."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from sklearn.base import is_classifier
from sklearn.linear_model import HuberRegressor
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from .._common import quietly
from ..errors import StableCVXError
from ..estimators import like
from ..weighting import Reweighted

_NO_BALANCE, _ROBUST = "no balance bound", "Huber regression"
#: A change in the average error below this fraction is no real difference.
NEGLIGIBLE = 0.005
#: A control explains a gain if it has this fraction of it.
_MOST_OF = 0.75
#: If the model has no dispersion bound, the control's is this multiple of the model's dispersion.
_ROOM = 1.0001


def controls(model: Any, X: Any, y: Any) -> dict[str, Any]:
    """Fitted models that can discount hard rows, as the weights do, but that balance nothing."""
    found, core = {}, getattr(model, "best_estimator_", model)
    if not isinstance(model, Reweighted) and getattr(model, "reweighted_", True):
        balance, dispersion = map(core.paper_program.bound_for, ("balance", "dispersion"))
        certificates = (
            core.certificate_ if isinstance(core.certificate_, list) else [core.certificate_]
        )
        spent = _ROOM * max(each[dispersion].value for each in certificates)
        free = like(core).set_params(scheme="joint", **{balance: math.inf, dispersion: spent})
        with quietly(), suppress(StableCVXError):  # the page then says nothing of this control
            found[_NO_BALANCE] = free.fit(X, y)
    if not is_classifier(model) and not isinstance(getattr(model, "estimator", None), Pipeline):
        found[_ROBUST] = make_pipeline(StandardScaler(), HuberRegressor(max_iter=1000)).fit(X, y)
    return found


def explain(errors: Mapping[str, float], is_gain: bool) -> Iterator[str]:
    """Paragraphs on the average errors of this model, the unweighted one, and then the controls.

    ``is_gain`` says that this model is better by more than chance. Only then is a cause named.
    """
    ours, plain, *_ = errors.values()
    gains = {name: 1 - error / plain for name, error in errors.items() if plain}
    meanings = {
        _NO_BALANCE: "With no balance bound, and weights that are as dispersed",
        _ROBUST: "With Huber's robust regression, and no weights",
    }
    if not (present := [name for name in meanings if name in gains]):
        return
    yield " ".join(
        f"{meanings[name]}, the error is {abs(gains[name]):.1%} "
        f"{'below' if gains[name] > 0 else 'above'} the unweighted model's."
        for name in present
    )
    if not is_gain or (gain := 1 - ours / plain) < NEGLIGIBLE:
        return
    if max(gains[name] for name in present) >= _MOST_OF * gain:
        yield (
            "So most or all of the gain can be had without balancing anything. It is better "
            "explained by giving less weight to the rows that are hardest to fit."
        )
    else:
        yield "No control comes close to this model, which points to balance as the cause."
