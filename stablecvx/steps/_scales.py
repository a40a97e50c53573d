"""The typical size of each unknown, and expressions restated so that their parts are of order 1."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms.elementwise.power import Power
from cvxpy.constraints import Equality, Inequality

from ..autodiff import Node, Tape, flatten, substitute, unflatten, variable_ids, walk
from ..common import Array
from ..losses import STRUCTURES
from ._gauge import Gauge, Sample

_SAMPLES = 6
#: These atoms have a scale of their own, which is 1.
_SELF_SCALED = cp.exp, cp.logistic, cp.log_sum_exp
#: Multiplying these atoms' arguments by a positive number multiplies their values by the same.
_HOMOGENEOUS = cp.abs, cp.maximum, cp.minimum, cp.max, cp.min, cp.norm1, cp.norm_inf, cp.Pnorm
#: Up to this many unknowns, each is tried on its own against the bounds.
_FEW_UNKNOWNS = 200
#: A sparse Jacobian takes many times the data's memory, so with more rows it is not formed.
_MANY_ROWS = 10_000
#: After a move of this size, an affine function's constant is lost in the rounding error.
_FAR = 2.0**100
#: An unknown that nothing else gives a size is tried from this size down, by factors of ten.
_DECADES = 15


def draws(sizes: Array, positive: bool = False) -> list[Array]:
    """A few random vectors with entries of these sizes. They are the same at each call."""
    random = np.random.default_rng(int(positive))
    draw = random.standard_exponential if positive else random.standard_normal
    return [sizes * draw(len(sizes)) for _ in range(_SAMPLES)]


class Scales:
    """For W and then the other variables. Nothing is worked out until it is asked for."""

    def __init__(
        self,
        variables: Sequence[Node],
        uniform: Callable[[], Array],
        loss: Node,
        constraints: Sequence[Node],
    ) -> None:
        self.variables, self.uniform = variables, uniform
        self._loss, self._constraints = loss, constraints
        self._gauges: dict[int, Gauge] = {}

    @cached_property
    def sizes(self) -> Array:
        """The size at which each unknown matters as much as the numbers that it is added to.

        In ``y - X @ beta``, that is the size of y over that of a column. Unknowns that only a
        constraint ties to those follow them, as residuals do. A bound on an unknown caps its size.
        """
        variables, n = self.variables, self.variables[0].size
        sizes = np.r_[self.uniform(), np.zeros(sum(x.size for x in variables[1:]))]
        for form, self_scaled in self._forms():
            if sizes.all():
                break
            tape = Tape(form, variables)
            values = tape.forward(self._samples(sizes)[0])
            level = 1.0 if self_scaled else _size(values[tape.root])
            if form.size > _MANY_ROWS and len(sizes) <= n + _FEW_UNKNOWNS and form.is_affine():
                counts, squares = _columns_in_turn(tape, variables)
            else:
                slopes = tape.jacobian(values)
                counts, squares = (slopes != 0).sum(axis=0), (slopes**2).sum(axis=0)
            with np.errstate(all="ignore"):
                found = level * np.sqrt(counts / squares)
            sizes = np.where(sizes > 0, sizes, np.nan_to_num(found, posinf=0.0))
        if len(sizes) <= n + _FEW_UNKNOWNS:
            sizes[n:] = _capped(sizes[n:], variables[1:], self._constraints)
        return np.where(sizes > 0, sizes, 1.0)

    def of_theta(self) -> Array:
        return self.sizes[self.variables[0].size :]

    def _forms(self) -> list[tuple[Node, bool]]:
        """The affine arguments of atoms that are not affine, and then the constraints, twice."""
        nodes = [x for root in (self._loss, *self._constraints) for x in walk(root) if x.args]
        atoms = [x for x in nodes if isinstance(x, cp.Expression) and not x.is_atom_affine()]
        forms = [
            (arg, isinstance(x, _SELF_SCALED)) for x in atoms for arg in x.args if arg.is_affine()
        ]
        forms += [
            (x.expr, False) for x in self._constraints if isinstance(x, Inequality | Equality)
        ] * 2
        return [form for form in forms if variable_ids(form[0]) - {self.variables[0].id}]

    def _samples(self, sizes: Array) -> list[Sample]:
        n = self.variables[0].size
        pairs = zip(draws(sizes[:n], positive=True), draws(sizes[n:]))
        return [[W, *unflatten(theta, self.variables[1:])] for W, theta in pairs]

    @cached_property
    def samples(self) -> list[Sample]:
        """Typical points. They need not be feasible."""
        return self._samples(self.sizes)

    def gauge(self, constraint: Node) -> Gauge:
        if id(constraint) not in self._gauges:
            self._gauges[id(constraint)] = Gauge.over(constraint, self.variables, self.samples)
        return self._gauges[id(constraint)]

    def excess(self, constraints: Iterable[Node], values: Sample) -> float:
        """The largest violation of some constraints. Values that they do not use may be None."""
        return max((self.gauge(each).excess(values) for each in constraints), default=-np.inf)

    def stand_ins(self) -> list[Node]:
        """For each variable, its size times a new variable."""
        found = []
        for variable, size in zip(self.variables, unflatten(self.sizes, self.variables)):
            given = {name: value for name in STRUCTURES if (value := variable.attributes[name])}
            positive = variable is self.variables[0] or variable.is_nonneg()
            signs = {"nonneg": positive, "nonpos": variable.is_nonpos() and not positive}
            new = cp.Variable(variable.shape, **(given or signs))
            found.append(_size(size) * new if given else cp.multiply(size, new))
        return found

    def restated(self, root: Node, new: Sequence[Node]) -> Node:
        """The tree with ``new`` in place of the variables, and its atoms' arguments of order 1.

        A solver gives each atom variables of its own, and its tolerances on those are absolute.
        """
        ids, replacements = {x.id for x in self.variables}, dict(zip(map(id, self.variables), new))

        def replacement(node: Node) -> Node | None:
            degree = _degree(node)
            if degree is None or not set() < variable_ids(node) <= ids:
                return replacements.get(id(node))
            scaled = node.args if isinstance(node, _HOMOGENEOUS) else node.args[:1]
            size = max(_size(Tape(x, self.variables).value(self.samples[0])) for x in scaled) or 1.0
            args = [substitute(arg, replacement) / size for arg in scaled]
            if isinstance(node, cp.HuberAtom):
                return size**degree * cp.huber(args[0], node.M.value / size)
            return size**degree * node.copy(args + node.args[len(args) :])

        return substitute(root, replacement)

    def restated_constraint(self, constraint: Node, new: Sequence[Node]) -> tuple[Node, Any]:
        """The same in units of its gauge; and the factor that gives back its dual value."""
        if not variable_ids(constraint) <= {variable.id for variable in self.variables}:
            return self.restated(constraint, new), 1.0
        size = Gauge.over(constraint, self.variables, self.samples).size
        if not isinstance(constraint, Inequality | Equality):
            return constraint.copy(
                [self.restated(x, new) / size for x in constraint.args]
            ), 1 / size
        rate = 1 / size.reshape(constraint.shape, order="F")
        values = cp.multiply(rate, self.restated(constraint.expr, new))
        return values == 0 if isinstance(constraint, Equality) else values <= 0, rate


def _columns_in_turn(tape: Tape, variables: Sequence[Node]) -> tuple[Array, Array]:
    """How many slopes an affine function has in each unknown after W, and their sum of squares."""
    W, count = np.zeros(variables[0].size), sum(x.size for x in variables[1:])

    def at(theta: Array) -> Array:
        return flatten([tape.value([W, *unflatten(theta, variables[1:])])])

    at_zero, found = at(np.zeros(count)), np.zeros((2, len(W) + count))
    for j, direction in enumerate(np.eye(count), len(W)):
        slopes = (at(_FAR * direction) - at_zero) / _FAR
        found[:, j] = np.count_nonzero(slopes), slopes @ slopes
    return found[0], found[1]


def _capped(sizes: Array, variables: Sequence[Node], constraints: Sequence[Node]) -> Array:
    """Lower each size until, in one direction or the other, a tenth of it breaks no bound."""
    ids, zeros = {variable.id for variable in variables}, unflatten(0 * sizes, variables)
    own = [x for x in constraints if isinstance(x, Inequality) and set() < variable_ids(x) <= ids]
    gauges = [gauge for gauge in (Gauge(x, variables) for x in own) if gauge.excess(zeros) < 0]

    def breaks(theta: Array) -> bool:
        return any(gauge.excess(unflatten(theta, variables)) > 0 for gauge in gauges)

    capped = sizes.copy()
    for j, direction in enumerate(np.eye(len(sizes)) if gauges else []):
        size = sizes[j] or 10.0**_DECADES
        while breaks(size / 10 * direction) and breaks(-size / 10 * direction):
            capped[j] = size = size / 10
    return capped


def _size(values: Any) -> float:
    """The root mean square of the entries that are finite."""
    entries = flatten([values])
    entries = entries[np.isfinite(entries)]
    return float(np.sqrt(entries @ entries / max(len(entries), 1)))


def _degree(node: Node) -> float | None:
    """The power of a factor of the atom's argument that comes out of the atom, if one does."""
    if isinstance(node, Power):
        return float(node.p.value)
    divides_by_number = isinstance(node, cp.quad_over_lin) and not variable_ids(node.args[1])
    if divides_by_number or isinstance(node, cp.HuberAtom):
        return 2
    return 1 if isinstance(node, _HOMOGENEOUS) else None
