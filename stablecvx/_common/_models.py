"""Checks of a fitted model, which may be inside a pipeline or a search."""

from __future__ import annotations

from typing import Any

from sklearn.pipeline import Pipeline

NEEDS_LINK = (
    "The loss of {} implies another link than the paper's, so its predictions cannot be compared "
    "with y. Give that class the method inverse_link(self, eta), such as `return np.exp(eta)` for "
    "a Poisson loss."
)


def unlinked_program(model: Any) -> str | None:
    """The name of its program, if that needs an ``inverse_link`` and has none."""
    if isinstance(model, Pipeline):
        return unlinked_program(model[-1])
    for attribute in ("best_estimator_", "estimator_"):  # a search, or another wrapper
        if hasattr(model, attribute):
            return unlinked_program(getattr(model, attribute))
    return getattr(model, "unlinked_program_", None)


def require_link(model: Any) -> None:
    """Refuse a fitted model whose predictions are not on the scale of y."""
    if name := unlinked_program(model):
        raise ValueError(NEEDS_LINK.format(name))
