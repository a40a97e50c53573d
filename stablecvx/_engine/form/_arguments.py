"""The sizes of the *arguments*: the affine expressions inside atoms, such as ``y - X @ beta``.

An argument is measured by the spread of the data in it, and not by their distance from the origin.
So adding a Unix time to y changes nothing but the rounding error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import cvxpy as cp
import numpy as np

from ..._common import EPS, Array
from ..autodiff import Tape, add_up, flatten, largest, summands, unflatten, walk
from ..boundary import Node, variable_ids
from ._gauge import Sample

#: These atoms have a scale of their own, which is 1.
SELF_SCALED = cp.exp, cp.logistic, cp.log_sum_exp
#: However well an argument is fitted, its entries are taken to be this fraction of its spread.
_LEAST_LEVEL = 1e-3
#: A solver's relative error is about this. It leaves the same in each argument.
SOLVER_ERROR = 1e-9


def typical(values: Array) -> float:
    """The median size of the entries that are not 0. Outliers have no say in it."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


def is_curved(node: Node) -> bool:
    return isinstance(node, cp.Expression) and bool(node.args) and not node.is_atom_affine()


class Argument:
    """A function of the ``variables``, of which W is the first."""

    def __init__(
        self, node: Node, variables: Sequence[Node], uniform: Array, self_scaled: bool = False
    ) -> None:
        self.node, self.self_scaled, self.tape = node, self_scaled, Tape(node, variables)
        self._uniform, self._zeros = uniform, [np.zeros(x.shape) for x in variables[1:]]

    def at(self, values: Sample) -> Array:
        return flatten([self.tape.value(values)])

    @cached_property
    def spread(self) -> float:
        """How much the data in it differ, between sets of weights or rows; 0 if it has no data."""
        if self.self_scaled:
            return 1.0
        uniform, data = self._uniform, self.at([self._uniform, *self._zeros])
        random = uniform * np.random.default_rng(0).exponential(size=len(uniform))
        random *= uniform.sum() / random.sum()
        with_weights = typical(self.at([random, *self._zeros]) - data)
        return with_weights or typical(data - np.median(data)) or min(typical(data), 1.0)

    def level(self, values: Sample) -> float:
        """The size of its entries at a point."""
        return max(typical(self.at(values)), _LEAST_LEVEL * self.spread)

    def rounding(self, values: Sample) -> Array:
        """Each entry's rounding error. That follows the size of its terms, even if they cancel."""
        W, rest = values[0], values[1:]
        mixed = [x * np.resize([1.0, -1.0, -1.0], x.shape) for x in rest]
        constant = self.at([0 * W, *self._zeros])
        trials = rest, mixed, [np.abs(x) for x in rest], self._zeros
        terms = np.max([np.abs(self.at([W, *trial]) - constant) for trial in trials], axis=0)
        return 2 * EPS * (np.abs(constant) + terms)


class Resolution:
    """How much of an objective is only the effect of small errors in its arguments.

    An argument without data is measured at the coefficients' typical ``sizes``.
    """

    def __init__(
        self, objective: Node, variables: Sequence[Node], uniform: Array, sizes: Callable[[], Array]
    ) -> None:
        W, self._uniform, self._sizes, self._variables = variables[0], uniform, sizes, variables
        # A cost that is linear in the weights is left out. It has no error but rounding.
        pieces = [
            (f, x)
            for f, x in summands(objective)
            if not (x.is_affine() and W.id in variable_ids(x))
        ]
        found = {id(node): (node, False) for _, node in pieces if _is_argument(node)}
        for atom in filter(is_curved, walk(root := add_up(pieces))):
            for node in (
                node for argument in atom.args for node in largest(argument, _is_argument)
            ):
                found[id(node)] = node, isinstance(atom, SELF_SCALED)
        if len(variables) > 1:  # an error in W would also reach each row's loss
            found.pop(id(W), None)
        #: The variables that a penalty holds directly, besides the arguments that they are part of.
        self._penalised = {id(variable) for variable in variables[1:] if _is_in(variable, found)}
        self._arguments = [
            Argument(node, variables, uniform, flag) for node, flag in found.values()
        ]
        self._tape = Tape(root, [*variables, *(argument.node for argument in self._arguments)])

    def of_spread(self, values: Sample, fraction: float, penalties: bool = False) -> float:
        """The effect of rounding, and of an error of this fraction of each argument's spread.

        The effect through ``penalties`` on the coefficients is left out unless it is asked for. A
        heavy one would excuse any error in the loss.
        """
        return self._effect(values, lambda argument: fraction * self._spread(argument), penalties)

    def across_flats(self, values: Sample) -> float:
        """A millionth of the effect of a long move. A short one has none where a hinge is flat."""
        return 1e-6 * self.of_spread(values, 10.0)

    def of_solver(self, values: Sample) -> float:
        """The effect of rounding, and of a solver's error once the arguments are of order 1."""

        def size(argument: Argument) -> float:
            return min(argument.spread, 10 * argument.level(values)) or self._spread(argument)

        return self._effect(values, lambda argument: SOLVER_ERROR * size(argument))

    def _spread(self, argument: Argument) -> float:
        if argument.spread:
            return argument.spread
        theta = self._sizes() * np.random.default_rng(0).uniform(0.5, 1.5, len(self._sizes()))
        return typical(argument.at([self._uniform, *unflatten(theta, self._variables[1:])]))

    def at_rest(self, values: Sample) -> float:
        """The objective's curved part with every argument at 0."""
        return self._value(values, [np.zeros(argument.node.size) for argument in self._arguments])

    def _effect(
        self, values: Sample, error: Callable[[Argument], float], penalties: bool = False
    ) -> float:
        exact = [argument.at(values) for argument in self._arguments]
        moved = [
            entries + np.copysign(error(argument) + argument.rounding(values), entries)
            if penalties or id(argument.node) not in self._penalised
            else entries
            for argument, entries in zip(self._arguments, exact)
        ]
        effect = abs(self._value(values, moved) - self._value(values, exact))
        return effect if np.isfinite(effect) else 0.0

    def _value(self, values: Sample, arguments: list[Array]) -> float:
        shaped = [
            x.reshape(argument.node.shape, order="F")
            for x, argument in zip(arguments, self._arguments)
        ]
        return self._tape.value([*values, *shaped]).item()


def _is_argument(node: Node) -> bool:
    return bool(variable_ids(node)) and node.is_affine()


def _is_in(variable: Node, arguments: dict[int, tuple[Node, bool]]) -> bool:
    return any(
        node is not variable and variable.id in variable_ids(node) for node, _ in arguments.values()
    )
