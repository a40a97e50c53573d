"""Read a CVXPY problem into the standard form, or say why it is outside the family.

The objective is convex in W with the other variables fixed, and convex in those with W fixed. Each
constraint is on one block, and is DCP in that block or in smooth functions of W. A problem that is
convex as a whole may be anything.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import cvxpy as cp

from ..._common import SUM_ERROR, Array
from ...errors import InfeasibleBoundsError
from ..autodiff import add_up, frozen, quote, summands, walk
from ..boundary import Inequality, Node, domain_of, variable_ids
from ..moments import Passes
from ..terms import Counts, Extras, WeightSpace
from ._coefficient_reader import CoefficientReader, intercept_first
from ._form import Form
from ._limits import box_of, unused_name
from ._outside import advice, check_atoms, check_variables, coupling, culprit
from ._scales import Scales
from ._sizes import Sizes
from ._spellings import with_two_sides
from ._term_reader import TermReader
from ._total import highest_level, read_total


def name_constraints(constraints: Sequence[cp.Constraint]) -> dict[str, cp.Constraint]:
    """Each under its label, or under its position if it has none or that label is taken."""
    named: dict[str, cp.Constraint] = {}
    for index, constraint in enumerate(constraints):
        own = constraint.label and constraint.label not in named
        named[constraint.label if own else unused_name(f"constraint{index}", named)] = constraint
    return named


class _Blocks(NamedTuple):
    """The constraints on the weights, those on the other variables, and those on both."""

    on_weights: dict[str, Node]
    on_theta: dict[str, Node]
    coupled: dict[str, Node]


class Reader:
    """Reads problems in one variable W. What it has met before is not derived again.

    ``unit`` is the mean of uniform weights; by default the first problem's constraints give it.
    ``counts`` says how many rows share each weight. ``extras`` are the entries of W that are not
    weights, but variables that have `Joined` them.

    With ``shortcuts``, a term is evaluated at random weights to find its structure: a closed form,
    or entries that can be dropped or merged. That makes the steps quick. The certificate reads
    without them.
    """

    def __init__(
        self,
        W: cp.Variable,
        unit: float | None = None,
        counts: Array | None = None,
        shortcuts: bool = True,
        passes: Passes | None = None,
        extras: Extras | None = None,
    ) -> None:
        if not isinstance(W, cp.Variable) or W.ndim != 1 or W.size < 2:
            found = quote(W) + f" of shape {W.shape}" if isinstance(W, cp.Expression) else repr(W)
            raise ValueError(f"The weights must be a CVXPY Variable of shape (n,); got {found}.")
        self.W, self._given_unit, self._counts = W, unit, Counts(W.size, counts)
        self._shortcuts, self._passes, self._extras = shortcuts, passes or Passes(), extras
        self._coefficients = CoefficientReader(self._passes)
        #: It reads the terms of W. There is none until a problem has shown what the total is.
        self.terms: TermReader | None = None
        self._domains: dict[int, tuple[Node, list[Node]]] = {}

    @cached_property
    def plain(self) -> Reader:
        """A reader that takes no shortcuts. It shares only the standardised copies of the data."""
        counts = self._counts.values
        return Reader(self.W, self._given_unit, counts, False, self._passes, self._extras)

    def read_problem(self, problem: cp.Problem) -> Form:
        return self.read(problem.objective, name_constraints(problem.constraints))

    def read(
        self, objective: cp.Minimize | cp.Maximize, given: Mapping[str, cp.Constraint]
    ) -> Form:
        W, roots = self.W, [objective, *given.values()]
        variables = list({x.id: x for root in roots for x in root.variables()}.values())
        check_variables(W, variables)
        check_atoms(roots)

        # Fix the parameters, and write out the constraints that are only implied.
        goal = frozen(objective.expr)
        written = {name: with_two_sides(frozen(each)) for name, each in given.items()}
        written = self._with_domains(written, goal, variables)
        sign = -1.0 if isinstance(objective, cp.Maximize) else 1.0
        is_convex = type(objective)(goal).is_dcp() and all(x.is_dcp() for x in written.values())

        # The constraint on the weights' total decides how every other term is read.
        terms = self._term_reader(self._sort(written, is_convex).on_weights)
        constraints = {name: terms.centred(each) for name, each in written.items()}
        written_pieces = summands(goal, sign)
        pieces = [
            x for factor, node in written_pieces for x in summands(terms.centred(node), factor)
        ]
        parts = [*written.values(), *(node for _, node in written_pieces)]
        is_centred = any(terms.centred(part) is not part for part in parts)

        # The weights' block.
        blocks = self._sort(constraints, is_convex)
        held = terms.read(
            blocks.on_weights, [x for x in pieces if variable_ids(x[1]) == {W.id}], constraints
        )

        # The other block.
        rest, n_intercepts = intercept_first(
            variables, W, pieces, [*blocks.on_theta.values(), *blocks.coupled.values()]
        )
        varying = add_up([piece for piece in pieces if variable_ids(piece[1])])
        sizes = Sizes([W, *rest], terms.space.uniform_for_user, varying, list(constraints.values()))
        scales = Scales(sizes)
        in_loss = [piece for piece in pieces if variable_ids(piece[1]) - {W.id}]
        box = box_of(held.linear, W.size)
        block = self._coefficients.read(
            terms.space, scales, n_intercepts, in_loss, blocks.on_theta, sign, box
        )
        return Form(
            space=terms.space,
            scales=scales,
            limits=held.limits,
            linear=held.linear,
            others=held.others,
            coefficients=block,
            constraints=constraints,
            constant=sum(factor * x.value.item() for factor, x in pieces if not variable_ids(x)),
            fixed_total=terms.fixed_total,
            convex=is_convex,
            coupled=blocks.coupled,
            rewritten_terms=held.rewritten,
            uncentred=written if is_centred else None,
        )

    def _term_reader(self, on_weights: Mapping[str, Node]) -> TermReader:
        """The last one serves again, unless this problem holds the total in another way."""
        last = self.terms or self._new_term_reader(self._given_unit or 1.0, True)
        # The level is the mean of w at which equal weights meet the constraint on their total.
        level, is_equality = read_total(on_weights.values(), last.affine)
        unit = last.space.unit
        if self.terms is None and self._given_unit is None:
            # The unit is chosen to make that level 1. If no constraint is on the total, it comes
            # from the largest equal weights that are feasible.
            level = level or highest_level(on_weights.values(), last.space)
            unit = 1.0 if math.isclose(level, 1) else level
            level /= unit
        is_fixed = is_equality and math.isclose(level, 1, rel_tol=SUM_ERROR)
        is_same = (unit, is_fixed) == (last.space.unit, last.fixed_total)
        self.terms = last if is_same else self._new_term_reader(unit, is_fixed)
        return self.terms

    def _new_term_reader(self, unit: float, fixed_total: bool) -> TermReader:
        space = WeightSpace(self.W, unit, self._counts, self._extras)
        return TermReader(space, fixed_total, self._shortcuts, self._passes)

    def _with_domains(
        self, constraints: dict[str, Node], goal: Node, variables: Sequence[cp.Variable]
    ) -> dict[str, Node]:
        """Add the constraints that the variables' attributes and the atoms' domains stand for.

        The form always has ``w >= 0``, so the weights add theirs only if they have ``bounds``.
        """
        found = [
            (f"{variable.name()} domain{index}", constraint)
            for variable in variables
            if variable is not self.W or variable.attributes["bounds"] is not None
            for index, constraint in enumerate(variable.domain)
        ]
        for side in [goal, *(side for each in constraints.values() for side in each.args)]:
            if id(side) not in self._domains:
                self._domains[id(side)] = side, _domains_in(side, self.W)
            found += [("domain", each) for each in self._domains[id(side)][1]]
        for name, constraint in found:
            constraints[unused_name(name, constraints)] = constraint
        return constraints

    def _sort(self, constraints: Mapping[str, Node], is_convex: bool) -> _Blocks:
        blocks = _Blocks({}, {}, {})
        for name, constraint in constraints.items():
            ids = variable_ids(constraint)
            if not ids:
                if not constraint.value():
                    raise InfeasibleBoundsError(f"{name}, {quote(constraint)}, is false.", {})
            elif ids == {self.W.id}:
                blocks.on_weights[name] = constraint
            elif self.W.id in ids and not is_convex:
                raise coupling(constraint)
            elif not constraint.is_dcp():
                part = culprit(constraint)
                raise ValueError(f"{quote(part)} is not convex by the DCP rules.{advice(part)}")
            elif self.W.id in ids:
                blocks.coupled[name] = constraint
            else:
                blocks.on_theta[name] = constraint
        return blocks


def _domains_in(side: Node, W: cp.Variable) -> list[Node]:
    """The constraints that say where its atoms are defined."""
    found = [each for atom in walk(side) for each in domain_of(atom) if each.is_dcp()]
    if not side.is_dcp():
        # Of a non-convex term's, only the linear ones on W are kept. Outside the others its value
        # is NaN, and the loop rejects such a point anyway.
        found = [x for x in found if W.id not in variable_ids(x) or x.args[-1].is_affine()]
    # An argument that is never negative needs no constraint.
    return [x for x in found if not (isinstance(x, Inequality) and x.expr.is_nonpos())]
