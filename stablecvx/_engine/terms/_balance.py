"""A non-convex norm as a step takes it: a small function of standardised moments."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from ..._common import Array
from ..moments import Moments
from ._base import NonConvexNorm, probes
from ._written import WrittenNorm


@dataclass(frozen=True)
class Linearisation:
    """``jacobian @ moments + offset``, in units of the term's natural size.

    The first rows are the linearised residual. The rest are the *drift*, which is 0 at the point of
    linearisation, and whose squared norm is about the error of the first rows.
    """

    jacobian: Any
    offset: Array
    #: For a closed form: each row's slopes in mean(w z f), mean(w z), mean(w f) and mean(w).
    coefficients: Array | None = None


class Balance(NonConvexNorm):
    """The moments are ``moment_map.of(w)``, and the last of them is the mean weight."""

    #: The number of entries in the drift.
    drifts: int

    def __init__(self, written: WrittenNorm, moment_map: Moments) -> None:
        self._written, self.moment_map = written, moment_map
        self.inner, self.order = written.inner, written.order
        self.one_sided, self.outer = written.one_sided, written.outer
        self.counts, self.divides = written.counts, written.divides

    @property
    def written(self) -> WrittenNorm:
        return self._written

    def moments(self, w: Array) -> Array:
        return self.moment_map.of(w)

    @cached_property
    def at_uniform(self) -> Array:
        """The moments of uniform weights."""
        return self.moment_map.of(self.counts.uniform())

    @abstractmethod
    def linearise(
        self, moments: Array, w: Array, proximal: float = 1.0, direction: Array | None = None
    ) -> Linearisation:
        """``proximal`` multiplies the squared drift, and w are the present weights.

        The error is estimated along ``direction``, which is the residual by default.
        """

    @property
    @abstractmethod
    def pattern(self) -> Any:
        """A sparse matrix with an entry wherever a linearisation's Jacobian can have one."""

    @abstractmethod
    def in_moments(self, moments: Array) -> Any:
        """The residual's Jacobian in the moments, in units of the natural size."""

    @abstractmethod
    def nonlinear(self, moments: Array) -> Array:
        """The moments on which a linearisation depends."""

    def denominators(self, moments: Array) -> Array:
        """The values that the residual divides by."""
        return moments[:0]

    def reset(self) -> None:
        """Forget whatever is kept from one linearisation to the next."""

    @property
    def per_weight(self) -> float:
        """What turns a gradient from `Moments.pull_back` into one of the residual itself."""
        return self.natural_size / self.counts.n

    def jacobian(self, moments: Array, entries: Array) -> Array:
        rows = self.per_weight * self.in_moments(moments)[entries]
        return self.moment_map.pull_back_all(rows)

    def curvatures(self, moments: Array) -> Iterator[Array | float]:
        transposed, total = self.per_weight * self.in_moments(moments).T, 0.0
        for probe in probes(self.residuals):
            total = total + 2 * self.moment_map.pull_back(transposed @ probe) ** 2
            yield total
