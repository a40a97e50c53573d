"""The sizes of a problem's *forms*: the affine arguments of its atoms, such as ``y - X @ beta``.

A form is measured by the spread of the data in it, and not by their distance from the origin. So
adding a Unix time to y changes nothing but the rounding error.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property

import cvxpy as cp
import numpy as np

from ..autodiff import Node, Tape, add_up, flatten, largest, summands, variable_ids, walk
from ..common import EPS, Array
from ._gauge import Sample

#: These atoms have a scale of their own, which is 1.
SELF_SCALED = cp.exp, cp.logistic, cp.log_sum_exp
#: However well a form is fitted, its entries are taken to be this fraction of its spread.
_LEAST_LEVEL = 1e-3
#: A solver's relative error is about this. It leaves the same in each form.
SOLVER_ERROR = 1e-9


def typical(values: Array) -> float:
    """The median size of the entries that are not 0. Outliers have no say in it."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    return float(np.median(sizes)) if sizes.size else 0.0


def is_curved(node: Node) -> bool:
    return isinstance(node, cp.Expression) and bool(node.args) and not node.is_atom_affine()


class Form:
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
        """How much the data in it differ, from one set of weights to another or from row to row."""
        if self.self_scaled:
            return 1.0
        uniform, data = self._uniform, self.at([self._uniform, *self._zeros])
        random = uniform * np.random.default_rng(0).exponential(size=len(uniform))
        random *= uniform.sum() / random.sum()
        with_weights = typical(self.at([random, *self._zeros]) - data)
        return with_weights or typical(data - np.median(data)) or min(typical(data), 1.0) or 1.0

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
    """How much of an objective is only the effect of small errors in its forms."""

    def __init__(self, objective: Node, variables: Sequence[Node], uniform: Array) -> None:
        curved = add_up([piece for piece in summands(objective) if not piece[1].is_affine()])
        found = {
            id(node): (node, isinstance(atom, SELF_SCALED))
            for atom in filter(is_curved, walk(curved))
            for argument in atom.args
            for node in largest(argument, lambda x: bool(variable_ids(x)) and x.is_affine())
        }
        # An error in a bare variable would also reach each product that has it as a factor. So it
        # counts only if it is all that holds the variable.
        for variable in variables:
            if len(variables) > 1 and (variable is variables[0] or _is_in(variable, found)):
                found.pop(id(variable), None)
        self._forms = [Form(node, variables, uniform, flag) for node, flag in found.values()]
        self._tape = Tape(curved, [*variables, *(form.node for form in self._forms)])

    def of_spread(self, values: Sample, fraction: float) -> float:
        """The effect of rounding, and of an error of this fraction of each form's spread."""
        return self._effect(values, lambda form: fraction * form.spread)

    def of_solver(self, values: Sample) -> float:
        """The effect of rounding, and of a solver's error once the forms are of order 1."""
        return self._effect(values, lambda x: SOLVER_ERROR * min(x.spread, 10 * x.level(values)))

    def at_rest(self, values: Sample) -> float:
        """The objective's curved part with every form at 0."""
        return self._value(values, [np.zeros(form.node.size) for form in self._forms])

    def _effect(self, values: Sample, error: Callable[[Form], float]) -> float:
        exact = [form.at(values) for form in self._forms]
        moved = [
            entries + np.copysign(error(form) + form.rounding(values), entries)
            for form, entries in zip(self._forms, exact)
        ]
        effect = abs(self._value(values, moved) - self._value(values, exact))
        return effect if np.isfinite(effect) else 0.0

    def _value(self, values: Sample, forms: list[Array]) -> float:
        shaped = [x.reshape(form.node.shape, order="F") for x, form in zip(forms, self._forms)]
        return self._tape.value([*values, *shaped]).item()


def _is_in(variable: Node, forms: dict[int, tuple[Node, bool]]) -> bool:
    return any(
        node is not variable and variable.id in variable_ids(node) for node, _ in forms.values()
    )
