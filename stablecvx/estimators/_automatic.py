"""The rules behind the automatic bounds on the weights.

The balance bound is a fraction of the imbalance at uniform weights, loosened if need be until it
can be met. The dispersion bound is then a multiple of the least dispersion within that.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._common import Array
from .._engine import FIRST_CEILING, Aim, Balance, Found, Frontier, Point

#: Automatic bounds leave each class at least this fraction of its share of the rows.
CLASS_FLOOR = 0.25
#: A balance bound that cannot be met is loosened to the first of these that can. Each is a fraction
#: of the way from the least imbalance to that of uniform weights. The first is not 0, so that the
#: feasible set has an interior.
LOOSENINGS = (0.05, 0.1, 0.2, 0.4, 0.7)
#: A trial is decided once it passes or fails by this many times its KKT residual.
DECIDED = 4.0
#: The interval in which a class first keeps enough weight is halved this many times.
_BISECTIONS = 4
#: A bound that uniform weights are to meet exceeds their value by this fraction.
_HEADROOM = 1e-6
#: If a failed search ended within this factor of the cap, it has found the least imbalance there.
_NEAR_CAP = 1.001
#: An imbalance below this fraction of its natural size is rounding error.
_BALANCED = 1e-22


@dataclass(frozen=True)
class Rule:
    """What ``"auto"`` means. ``classes`` marks the rows of each class that must keep weight."""

    imbalance_fraction: float = 0.2
    dispersion_ratio: float = 1.25
    classes: Sequence[Array] = ()
    class_floor: float = CLASS_FLOOR
    counts: Array | None = None

    def margin(self, W: Array) -> float:
        """The least fraction of its share that any class keeps, less the floor."""
        return min(kept_shares(W, self.classes, self.counts), default=math.inf) - self.class_floor

    def keeps_classes(self, W: Array) -> bool:
        return self.margin(W) >= 0


def kept_shares(W: Array, classes: Iterable[Array], counts: Array | None) -> list[float]:
    """Each class's share of the weight, as a fraction of its share of the rows."""
    return [float(W @ rows / W.sum() / np.average(rows, weights=counts)) for rows in classes]


def find_start(frontier: Frontier, balance: str, rule: Rule, aim: Aim) -> Found:
    """The least dispersed weights within the bounds, of which ``balance`` is chosen by the rule.

    The chosen bound must be met within the cap, and with enough weight on each class. The fit's
    dispersion must also be at most `FIRST_CEILING`, which is 4. Its effective sample size is then
    at least a quarter of the rows.
    """
    if balance not in frontier.terms:
        return frontier.find(frontier.bounds, aim)
    term = frontier.terms[balance]
    assert isinstance(term, Balance)
    uniform = term.value(term.at_uniform)
    wanted = (
        rule.imbalance_fraction * uniform if uniform > _BALANCED * term.natural_size**2 else 0.0
    )
    ceiling = max(FIRST_CEILING / (aim.ratio or 1.0), frontier.dispersion_of(frontier.most_uniform))
    search = BalanceSearch(frontier, balance, rule, replace(aim, cap=min(aim.cap, ceiling)))
    found = search.attempt(wanted)
    return found if search.accepts(found) else search.loosen(found)


@dataclass(frozen=True)
class BalanceSearch:
    """The search for the tightest bound on the term ``name`` whose weights are acceptable."""

    frontier: Frontier
    name: str
    rule: Rule
    aim: Aim

    def accepts(self, found: Found) -> bool:
        return found.is_within(self.aim.cap) and self.rule.keeps_classes(found.point.w)

    def attempt(self, bound: float, start: Point | None = None, is_trial: bool = True) -> Found:
        """Without a ``start``, this takes the path that a fit under the bound would take."""
        bounds = {**self.frontier.bounds, self.name: bound}
        may_stop = partial(self._is_decided, start) if is_trial and self.rule.classes else None
        return self.frontier.least_dispersion(bounds, self.aim, self.aim.cap, start, may_stop)

    def _is_decided(self, start: Point | None, point: Point, residual: float) -> bool:
        """Whether the classes' shares have cleared their floor, or missed it, beyond doubt."""
        margin, doubt = self.rule.margin(point.w), DECIDED * residual
        if start is None:
            # From uniform weights the search may pass a saddle that keeps each class, and then
            # leave it. So such a trial can fail early, but cannot pass early.
            return -margin > doubt
        return point is not start and abs(margin) > doubt

    def loosen(self, failed: Found) -> Found:
        """What is found under the tightest acceptable bound, given one that has failed."""
        if (uniform := self.frontier.most_uniform_within(self.aim.cap)) is None:
            return self.frontier.find(failed.bounds, self.aim)
        candidates = self._candidates(failed, uniform)
        # Trials that start from one another are quick, but the choice must hold from a cold start.
        for is_warm in (True, False):
            if (bound := self._tightest(candidates, failed, is_warm)) is not None:
                found = self.attempt(bound, is_trial=False)
                if self.accepts(found):
                    return found
        return self.frontier.find({**failed.bounds, self.name: candidates[-1]}, self.aim)

    def _candidates(self, failed: Found, uniform: Point) -> list[float]:
        """Ever looser bounds. Uniform weights meet the last."""
        term, cap = self.frontier.terms[self.name], self.aim.cap
        bound = least = failed.bounds[self.name]
        if not failed.reached and failed.dispersion <= cap * _NEAR_CAP:
            least = failed.point.value(term)
        elif not failed.is_within(cap):
            exact = {**failed.bounds, self.name: 0.0}
            least = self.frontier.least_imbalance(cap, uniform, exact).point.value(term)
        most = uniform.value(term)
        between = [least + fraction * (most - least) for fraction in LOOSENINGS]
        looser = [each for each in between if bound < each < most * (1 - _HEADROOM)]
        return [*looser, max(most * (1 + _HEADROOM), bound)]

    def _tightest(self, candidates: list[float], failed: Found, is_warm: bool) -> float | None:
        """Go through the candidates until one passes.

        If the one before it could be met, and only left a class too little, bisect between them.
        """
        untried, bisections, passed = iter(candidates), 0, None
        bound = next(untried, None)
        while bound is not None:
            # Weights that meet a tighter bound, and only lack a class, are a feasible start.
            is_feasible = failed.is_within(self.aim.cap)
            trial = self.attempt(bound, failed.point if is_warm and is_feasible else None)
            if self.accepts(trial):
                passed = bound
            else:
                failed = trial
            if passed is None:
                bound = next(untried, None)
            elif bisections < _BISECTIONS and (bisections or failed.is_within(self.aim.cap)):
                bound, bisections = (failed.bounds[self.name] + passed) / 2, bisections + 1
            else:
                bound = None
        return passed
