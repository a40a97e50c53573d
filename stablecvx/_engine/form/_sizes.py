"""The size at which each unknown matters, and the directions in which it takes more to matter."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..._common import Array
from ..autodiff import Tape, flatten, unflatten, walk
from ..boundary import PSD, SOC, Equality, Inequality, Node, variable_ids
from ..losses import STRUCTURES
from ._arguments import SELF_SCALED, Argument, is_curved, typical
from ._frame import NULL, Frame
from ._gauge import Gauge, Sample

_SAMPLES = 6
#: An argument takes its size from the centre if it is below this fraction of its size at 0.
_FAR_SMALLER = 0.1
#: That size is at least this many times its rounding error.
_ABOVE_ROUNDING = 1e6
#: The flat directions are found from about this many of an argument's rows.
_SOME_ROWS = 2000
#: Up to this many unknowns, each is tried on its own against the bounds.
_FEW_UNKNOWNS = 200
#: A sparse Jacobian takes many times the data's memory, so with more rows it is not built.
_MANY_ROWS = 10_000
#: After a move of this size, an affine function's constant is lost in the rounding error.
_FAR = 2.0**100
#: An unknown that nothing else gives a size is tried from this size down, by factors of ten.
_DECADES = 15
#: A move of this size shows whether 0 is inside a constraint, or only on its boundary.
_TINY = 1e-100
#: A stretched move may change the objective by up to this many times what a plain one does.
_MOST_CHANGE = 100.0


def draws(sizes: Array, positive: bool = False) -> list[Array]:
    """A few random vectors with entries of these sizes. They are the same at each call."""
    random = np.random.default_rng(int(positive))
    draw = random.standard_exponential if positive else random.standard_normal
    return [sizes * draw(len(sizes)) for _ in range(_SAMPLES)]


class _Levels(NamedTuple):
    """The sizes of the unknowns and of the arguments. ``is_far`` is as in `Sizes`."""

    sizes: Array
    is_far: bool
    of_arguments: list[tuple[Argument, float]]


class _Design(NamedTuple):
    """Some rows of the arguments, scaled to order 1: their slopes in some columns, and values."""

    columns: list[int]
    slopes: Array
    values: Array


class Sizes:
    """Of the variables after W. Nothing is worked out until it is asked for.

    Without a ``centre``, the sizes are those of moves from 0. With one, they are those of moves
    from that point, which do not depend on where the data have their origin.
    """

    def __init__(
        self,
        variables: Sequence[Node],
        uniform: Callable[[], Array],
        objective: Node,
        constraints: Sequence[Node],
        centre: Sample | None = None,
    ) -> None:
        self.variables, self.uniform, self.objective = variables, uniform, objective
        self._constraints, self._centre = constraints, centre

    def around(self, centre: Sample) -> Sizes:
        return Sizes(self.variables, self.uniform, self.objective, self._constraints, centre)

    def centre(self) -> Sample:
        """A value for each variable. By default the weights are uniform, and the rest are 0."""
        W = self.uniform() if self._centre is None else self._centre[0]
        return [W, *unflatten(self.theta, self.variables[1:])]

    @property
    def is_far(self) -> bool:
        """Whether the sizes at the centre are unlike those at 0, so that a solver needs these."""
        return self._levels.is_far

    @property
    def of_unknowns(self) -> Array:
        """The size of each unknown on its own."""
        return self._levels.sizes

    @cached_property
    def theta(self) -> Array:
        """The centre, in the variables after W. A variable with a structure stays at 0."""
        values = self._centre or [np.zeros(x.shape) for x in self.variables]
        return flatten(x * (not structure_of(v)) for x, v in zip(values[1:], self.variables[1:]))

    @cached_property
    def _levels(self) -> _Levels:
        """The size at which each unknown matters as much as the numbers that it is added to.

        In ``y - X @ beta``, that is the size of y over that of a column. Unknowns that only a
        constraint ties to those follow them, as residuals do. A bound on an unknown caps its size.
        """
        variables, n = self.variables, self.variables[0].size
        sizes, is_far, levels = np.zeros(len(self.theta)), False, []
        on_data = np.zeros(len(sizes), dtype=bool)
        for argument, is_constraint in self._arguments():
            if sizes.all():
                break
            level = (
                1.0 if argument.self_scaled else rms(argument.at(self.samples(Frame(sizes), 0)[0]))
            )
            sample = self.samples(Frame(sizes), self.theta)[0]
            if self._centre is not None and argument.node.size > 1 and not argument.self_scaled:
                near = _level_near(argument, [self._centre[0], *sample[1:]], is_constraint)
                if near < _FAR_SMALLER * level:
                    level, is_far = near, True
            is_long = argument.node.size > _MANY_ROWS and len(sizes) <= _FEW_UNKNOWNS
            if is_long and argument.node.is_affine():
                columns = (_column(argument, variables, j) for j in range(len(sizes)))
                counts, squares = np.transpose([(np.count_nonzero(x), x @ x) for x in columns])
            else:
                slopes = argument.tape.jacobian(argument.tape.forward(sample))[:, n:]
                counts, squares = (slopes != 0).sum(axis=0), (slopes**2).sum(axis=0)
            with np.errstate(all="ignore"):
                found = level * np.sqrt(counts / squares)
            sizes = np.where(sizes > 0, sizes, np.nan_to_num(found, posinf=0.0))
            levels.append((argument, level))
            on_data |= (counts > 0) & (argument.node.size > 1 and argument.spread > 0)
        if len(sizes) <= _FEW_UNKNOWNS:
            sizes = _capped(sizes, self._breaks_bound)
        # An unknown that no data hold may be far out, where a move of its usual size is lost.
        sizes = np.maximum(np.where(sizes > 0, sizes, 1.0), np.abs(self.theta) * ~on_data)
        return _Levels(sizes, is_far, levels)

    @cached_property
    def _design(self) -> _Design:
        (sizes, _, levels), rest = self._levels, self.variables[1:]
        arguments = [
            (x, size) for x, size in levels if size and x.node.size > 1 and x.node.is_affine()
        ]
        # A variable with an entry for each row, as in an epigraph, has no column of data.
        rows = max((argument.node.size for argument, _ in arguments), default=0)
        on_data = [x.size != rows and x.size <= _FEW_UNKNOWNS and not structure_of(x) for x in rest]
        columns = np.flatnonzero(np.repeat(on_data, np.array([x.size for x in rest], int))).tolist()
        centre = [self.uniform(), *unflatten(self.theta, rest)]
        blocks = [np.empty((0, len(columns) + 1))]
        for argument, level in arguments if columns else []:
            some = slice(None, None, argument.node.size // _SOME_ROWS + 1)
            slopes = [sizes[j] * _column(argument, self.variables, j)[some] for j in columns]
            block = np.column_stack([*slopes, argument.at(centre)[some]])
            blocks.append(block / (level * math.sqrt(len(block))))
        stacked = np.vstack(blocks)
        return _Design(columns, stacked[:, :-1], stacked[:, -1])

    def rough_fit(self) -> Array:
        """The coefficients that make the arguments least, whatever the loss.

        A variable stays at 0 if it would break a bound that is not linear. Far outside such a
        bound, its values say nothing of how exactly it must be met.
        """
        rest = self.variables[1:]
        theta = self._least_squares(np.ones(len(self.theta), dtype=bool))
        curved = [gauge.constraint for gauge in self._broken_at(theta) if _is_nonlinear(gauge)]
        if not curved:
            return theta
        is_free = [not any(x.id in variable_ids(each) for each in curved) for x in rest]
        return self._least_squares(np.repeat(is_free, [x.size for x in rest]))

    def _least_squares(self, is_free: Array) -> Array:
        (columns, slopes, values), theta = self._design, self.theta.copy()
        move = np.linalg.lstsq(slopes * is_free[columns], values, NULL)[0]
        theta[columns] -= self._levels.sizes[columns] * move
        return theta

    @cached_property
    def frame(self) -> Frame:
        sizes, (columns, slopes, _) = self._levels.sizes, self._design
        if not slopes.size:
            return Frame(sizes)
        usual = self._largest_change(Frame(sizes))

        def too_far(move: Array) -> bool:
            rise = min(self._change(self.theta + sign * move) for sign in (1, -1))
            return rise > _MOST_CHANGE * usual or self._breaks_bound(move)

        return Frame.of(sizes, columns, slopes, too_far)

    def _change(self, theta: Array) -> float:
        """In the objective, from the centre to other coefficients, at uniform weights."""
        W, rest = self.uniform(), self.variables[1:]
        after, before = (self.tape.value([W, *unflatten(x, rest)]) for x in (theta, self.theta))
        return float(np.nan_to_num(after - before, nan=np.inf, posinf=np.inf).item())

    def _largest_change(self, frame: Frame) -> float:
        changes = [abs(self._change(self.theta + move)) for move in draws(frame.sizes)]
        return max(filter(math.isfinite, changes), default=0.0)

    @cached_property
    def tape(self) -> Tape:
        return Tape(self.objective, self.variables)

    @cached_property
    def _bounds(self) -> list[Gauge]:
        """The constraints on the variables after W that have 0 in their interior."""
        rest = self.variables[1:]
        ids = {x.id for x in rest}
        own = [x for x in self._constraints if set() < variable_ids(x) <= ids]
        gauges = [Gauge(x, rest) for x in own if isinstance(x, Inequality | SOC | PSD)]
        tiny = draws(np.full(len(self.theta), _TINY))[0]
        moves = [unflatten(sign * tiny, rest) for sign in (1, -1)]

        def has_room(gauge: Gauge) -> bool:
            excess = max(map(gauge.excess, moves))
            return excess < 0 if isinstance(gauge.constraint, Inequality) else excess == 0

        return list(filter(has_room, gauges))

    def _breaks_bound(self, move: Array) -> bool:
        """Whether a tenth of a move from 0 breaks a bound, in one direction and in the other.

        For a bound that is not linear, one direction is enough. A solver could not cope with the
        values that such a bound takes far beyond its limit.
        """
        forwards, backwards = self._broken_at(move / 10), self._broken_at(-move / 10)
        return bool(forwards and backwards) or any(map(_is_nonlinear, forwards + backwards))

    def _broken_at(self, theta: Array) -> list[Gauge]:
        values = unflatten(theta, self.variables[1:])
        return [gauge for gauge in self._bounds if gauge.excess(values) > 0]

    def _arguments(self) -> Iterator[tuple[Argument, bool]]:
        """The affine arguments of curved atoms, then the constraints, twice.

        With each comes whether it is part of a constraint.
        """
        roots = self.objective, *self._constraints
        atoms = [(atom, root) for root in roots for atom in walk(root) if is_curved(atom)]
        found = [(arg, atom, root) for atom, root in atoms for arg in atom.args if arg.is_affine()]
        sided = [x for x in self._constraints if isinstance(x, Inequality | Equality)]
        for node, atom, root in found + 2 * [(x.expr, None, x) for x in sided]:
            if variable_ids(node) - {self.variables[0].id}:
                argument = Argument(
                    node, self.variables, self.uniform(), isinstance(atom, SELF_SCALED)
                )
                yield argument, root is not self.objective

    def samples(self, frame: Frame, centre: Any) -> list[Sample]:
        moves = [frame.sizes * frame.stretched(x) for x in draws(np.ones(len(frame.sizes)))]
        pairs = zip(draws(self.uniform(), positive=True), moves)
        return [[W, *unflatten(centre + move, self.variables[1:])] for W, move in pairs]


def structure_of(variable: Node) -> dict[str, Any]:
    return {name: value for name in STRUCTURES if (value := variable.attributes[name])}


def _is_nonlinear(bound: Gauge) -> bool:
    return not all(side.is_pwl() for side in bound.constraint.args)


def _level_near(argument: Argument, sample: Sample, is_constraint: bool) -> float:
    """The size of an argument near a point. It is large enough for rounding error not to matter."""
    if not argument.node.is_affine():
        return rms(argument.at(sample)) or math.inf
    if not argument.spread:
        return math.inf
    # A constraint may hold with equality there, which says nothing of its size.
    level = max(argument.level(sample), argument.spread * is_constraint)
    return max(level, _ABOVE_ROUNDING * typical(argument.rounding(sample)))


def _column(argument: Argument, variables: Sequence[Node], j: int) -> Array:
    """An affine argument's slopes in one of the unknowns after W."""
    W, theta = np.zeros(variables[0].size), np.zeros(sum(x.size for x in variables[1:]))
    at_zero = argument.at([W, *unflatten(theta, variables[1:])]).copy()
    theta[j] = _FAR
    return (argument.at([W, *unflatten(theta, variables[1:])]) - at_zero) / _FAR


def _capped(sizes: Array, breaks_bound: Callable[[Array], bool]) -> Array:
    """Lower each size until it breaks no bound. An unknown without one starts from a large size."""
    capped = sizes.copy()
    for j, direction in enumerate(np.eye(len(sizes))):
        size = sizes[j] or 10.0**_DECADES
        while size > _TINY and breaks_bound(size * direction):
            capped[j] = size = size / 10
    return capped


def rms(values: Any) -> float:
    """The root mean square of the entries that are finite."""
    entries = flatten([values])
    entries = entries[np.isfinite(entries)]
    return float(np.sqrt(entries @ entries / max(len(entries), 1)))
