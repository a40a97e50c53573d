"""The study of where a model looks, after the picture of boxed patches in CRLR's paper."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from ..._common import Array, quietly
from ...datasets import Scenes, VisualWords, make_scenes
from ...reporting import Styles, panels, plot_curves, plot_methods, plot_patches
from ..running import Row
from ._methods import named
from ._study import Case, Outcome, Split

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RATES = (0.1, 0.3, 0.5, 0.7, 0.9)
_TEST_IMAGES, _SHOWN = 1000, 8
_METHODS = ("Logistic", "Logistic, tuned", "CRLR")


@dataclass(frozen=True, kw_only=True)
class _SceneSplit(Split):
    #: Further test images, which are all of threes on grass, and the word in each of their cells.
    threes: Scenes
    words: Array

    def further_rows(self, model: Any) -> list[Row]:
        is_right = pd.Series(model.predict(self.X_test) == self.y_test)
        rows: list[Row] = [
            {"environment": str(rate), "metric": "accuracy", "value": share}
            for rate, share in is_right.groupby(np.asarray(self.environment)).mean().items()
        ]
        coefficients = np.ravel(getattr(getattr(model, "best_estimator_", model), "coef_", ()))
        if len(coefficients) == self.X.shape[1]:
            scores = coefficients[self.words]
            # The top word may be in several cells, which then share the image's one vote.
            is_top = scores == scores.max(axis=1, keepdims=True)
            votes = (is_top & self.threes.on_object).sum(axis=1) / is_top.sum(axis=1)
            rows.append({"metric": "top_box", "value": votes.mean()})
        return rows


def _draw(seed: int, n: int, r: float) -> _SceneSplit:
    """The words are learned from the training images alone."""
    streams = iter(np.random.default_rng(seed).spawn(len(_RATES) + 2))
    train = make_scenes(n, r, "train", next(streams))
    vocabulary = VisualWords(random_state=seed).fit(train.images)
    tests = [make_scenes(_TEST_IMAGES, rate, "test", next(streams)) for rate in _RATES]
    agreeing = make_scenes(_TEST_IMAGES, 1.0, "test", next(streams))
    threes = Scenes(*(part[agreeing.y == 1] for part in agreeing))
    return _SceneSplit(
        vocabulary.transform(train.images),
        train.y,
        np.vstack([vocabulary.transform(each.images) for each in tests]),
        np.concatenate([each.y for each in tests]),
        np.repeat(_RATES, _TEST_IMAGES),
        threes=threes,
        words=vocabulary.words(threes.images),
    )


def scenes_case(n: int = 2000, r: float = 0.9) -> Case:
    labels, methods = {"study": "scenes", "problem": "digits", "n": n, "bias": r}, named(*_METHODS)
    draw = partial(_draw, n=n, r=r)
    return Case(labels, draw, methods, True, 24, list(methods), shift="test agreement r")


def scenes_cases(quick: bool) -> list[Case]:
    return [scenes_case(r=r) for r in (0.9, 0.8, 0.95)[: 1 if quick else None]]


def scenes_figures(outcome: Outcome, styles: Styles) -> Iterator[tuple[str, str, Figure]]:
    """Each figure's suffix to the file name, caption and figure."""
    case, summary = outcome.case, outcome.summary
    figure, axes = panels(1, 2, 5.2, 4.0)
    ax = plot_curves(summary[summary["metric"] == "accuracy"], next(axes), styles=styles)
    ax.set(xlabel=case.shift, title="Accuracy in each test environment")
    if (summary["metric"] == "top_box").any():
        plot_methods(summary, ["top_box"], next(axes), styles=styles).set_title("Where it looks")
    yield "", "The first setting. Bands and whiskers are one standard error.", figure

    first = next(iter(case.methods), None)
    shares = outcome.results.query("metric == 'top_box' and method == @first").sort_values("value")
    if shares.empty:
        return
    split: Any = case.draw(seed := int(shares["seed"].iloc[len(shares) // 2]))
    figure, axes = panels(len(case.methods), 1, 9.0, 1.5)
    for name, model in case.methods.items():
        with quietly():
            fitted = clone(model).fit(split.X, split.y)
        shown = split.threes.images[:_SHOWN], split.words[:_SHOWN]
        plot_patches(*shown, fitted, ax=next(axes)).set_title(name, loc="left", fontsize=11)
    caption = (
        f"The patches with the largest coefficient. The images are the first {_SHOWN} test threes "
        f"on grass of seed {seed}, at which {first}'s share of boxes on the object is the median. "
        "They were not picked by eye."
    )
    yield " patches", caption, figure
