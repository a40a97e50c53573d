"""What fits of the same terms keep for one another."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from ..solvers import Solvers
from ..steps import Point

#: The points of a descent, each with its residual.
Path = list[tuple[Point, float]]


@dataclass
class Memory:
    """What the search for a start has found. None of it depends on the loss."""

    plainest: Point | None = None
    #: By bounds: the least dispersed weights so far, their aim and their residual; or a miss.
    found: dict[Any, Any] = field(default_factory=dict)
    #: By cap: the points on the way from the plainest weights to less imbalance.
    paths: dict[float, Path] = field(default_factory=dict)


@dataclass
class Shared:
    """For programs with the very same terms and constraints, under the same solver settings."""

    solvers: Solvers | None = None
    memory: Memory = field(default_factory=Memory)
