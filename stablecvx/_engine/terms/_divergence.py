"""Measures of dispersion that are a sum of one simple function of each weight."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import kl_div

from ..._common import SAME_FORMULA, SUM_ERROR, Array


@dataclass(frozen=True, eq=False)
class Divergence:
    """``least + Σ weights * d(W, centre)``, whose minimum is at the centre.

    d is ``(W − c)² / 2``, or if it is ``entropic`` the Kullback-Leibler ``W log(W / c) − W + c``.
    The weights and the centre are numbers or vectors.
    """

    weights: Any
    centre: Any = 0.0
    entropic: bool = False
    least: float = 0.0

    def above_least(self, w: Array) -> float:
        distances = kl_div(w, self.centre) if self.entropic else np.square(w - self.centre) / 2
        return float(np.sum(self.weights * distances))

    def gradient(self, w: Array) -> Array:
        return self.weights * (np.log(w / self.centre) if self.entropic else w - self.centre)

    @classmethod
    def matching(
        cls, value: Callable[[Array], float], gradient: Callable[[Array], Array], uniform: Array
    ) -> Divergence | None:
        """The divergence that an analytic function is, if it is one, however it is written.

        A divergence's gradient is affine in W or in log W. Two points give its slope and its
        centre, and a third, at random, shows whether the function is of that kind.
        """
        random = uniform * np.random.default_rng(0).uniform(0.5, 3, len(uniform))
        low, high, expected = (gradient(w) for w in (uniform, math.e * uniform, random))
        size = np.abs(low) + np.abs(high)
        for entropic in (False, True):
            weights = _collapsed((high - low) / (1 if entropic else (math.e - 1) * uniform))
            with np.errstate(all="ignore"):
                distance = np.where(weights > 0, low / weights, 0.0)
                centre = uniform * np.exp(-distance) if entropic else uniform - distance
                found = cls(weights, _collapsed(centre), entropic)
                same = np.all(np.abs(found.gradient(random) - expected) <= SAME_FORMULA * size)
            if same and np.min(weights) >= 0 < np.max(weights):
                least = value(uniform) - found.above_least(uniform)
                return cls(weights, found.centre, entropic, least)
        return None


def _collapsed(values: Array) -> Any:
    """One number in place of a vector whose entries are all equal."""
    return float(values[0]) if np.ptp(values) <= SUM_ERROR * abs(values[0]) else values
