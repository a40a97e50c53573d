"""From the linear predictor to a prediction, by the link of the program that was solved."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from scipy.special import expit, log_expit, softmax

from .._common import Array

#: A variant's `Program.inverse_link`. None stands for the paper's.
Link = Callable[[Array], Array] | None


def linked(link: Link, scores: Array) -> Array:
    """The link's values, checked. Without a link, the scores are their own predictions."""
    if link is None:
        return scores
    values = link(scores)
    if not (isinstance(values, np.ndarray) and values.shape == scores.shape):
        raise ValueError(
            f"inverse_link must return a NumPy array of eta's shape; got {type(values).__name__} "
            f"of shape {np.shape(values)} for {scores.shape}."
        )
    return values


def probabilities(scores: Array, links: Sequence[Link] = ()) -> Array:
    """From the scores of the second class, or of each class against the rest."""
    if not any(links):
        if scores.ndim == 1:
            return expit(np.column_stack([-scores, scores]))
        return softmax(log_expit(scores), axis=1)
    each = np.column_stack([*map(linked, links, np.atleast_2d(scores.T))])
    if not np.all((each >= 0) & (each <= 1)):
        raise ValueError("A classifier's inverse_link must return probabilities, from 0 to 1.")
    if scores.ndim == 1:
        return np.column_stack([1 - each, each])
    each = np.maximum(each, np.finfo(float).tiny)  # every class may be thought impossible
    return each / each.sum(axis=1, keepdims=True)
