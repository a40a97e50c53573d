"""From the candidates' validation results to a choice, and the reason for it in words."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._common import Array

#: Ways to combine the RMSEs of the validation sets.
COMBINATIONS: dict[str, Callable[[Array], Array]] = {
    "average": lambda errors: errors.mean(axis=-1),
    "worst": lambda errors: errors.max(axis=-1),
    "average+stability": lambda errors: errors.mean(axis=-1) + errors.std(axis=-1, ddof=1),
    "average+5*stability": lambda errors: errors.mean(axis=-1) + 5 * errors.std(axis=-1, ddof=1),
}
#: Made-up shifts flatter reweighting, so a gain on them must be this many times ``min_gain``.
#: benchmarks/searches.py measures the rule.
_MADE_UP_MARGIN = 2.5


@dataclass(frozen=True)
class Gains:
    """Each candidate's combined loss, and how far that is below the first one's, relatively."""

    loss: Array
    gain: Array
    median: Array
    error: Array

    @classmethod
    def of(cls, losses: Array, combination: str) -> Gains:
        """``losses`` has a row for each candidate and a column for each validation set."""
        combined, saved = COMBINATIONS[combination](losses), losses[0] - losses
        error = saved.std(axis=1, ddof=1) / math.sqrt(losses.shape[1])
        absolute = combined[0] - combined, np.median(saved, axis=1), error
        return cls(combined, *(each / abs(combined[0]) for each in absolute))

    def choose(self, min_gain: float, two_stage: Array | None) -> int:
        """The best candidate that clearly beats the first, or else 0.

        ``two_stage`` marks those candidates, and is given if the shifts are made up. The gain must
        then be larger, and hold on most splits. Joint weights have seen y and fit its noise more
        readily, so they are chosen only if no two-stage candidate passes.
        """
        least = min_gain if two_stage is None else _MADE_UP_MARGIN * min_gain
        clear = self.gain > np.maximum(least, self.error)
        if two_stage is not None:
            clear &= self.median > least
            clear &= two_stage if (clear & two_stage).any() else True
        return int(np.argmax(np.where(clear, self.gain, 0)))

    def explain(self, chosen: int, candidates: Sequence[object], measure: str) -> str:
        def result(index: int) -> str:
            gain = self.gain[index]
            return (
                f"its validation {measure} is {abs(gain):.1%} {'better' if gain > 0 else 'worse'} "
                f"than the unweighted model's (standard error {self.error[index]:.1%})."
            )

        if chosen:
            return f"Chose reweighting ({candidates[chosen]}): {result(chosen)}"
        text = "Kept the unweighted model: no reweighting was clearly better in validation."
        if np.isfinite(self.gain[1:]).any():
            best = 1 + int(np.nanargmax(self.gain[1:]))
            text += f" The best was {candidates[best]}: {result(best)}"
        return text
