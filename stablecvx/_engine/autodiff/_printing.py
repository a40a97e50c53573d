"""Expressions as people write them, with large constants left out."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import cvxpy as cp
import numpy as np

from ..boundary import (
    AddExpression,
    DivExpression,
    Equality,
    FancyIndex,
    Inequality,
    MulExpression,
    NegExpression,
    Node,
    Pnorm,
    Power,
    Slice,
    Sum,
    own_name,
    transpose,
    variable_ids,
)
from ._rules import broadcast_source
from ._trees import scalar_value, walk

_MOST_ENTRIES = 4  # of a constant that is written out
_LONGEST_QUOTE = 300  # characters
#: More numbers in a row than are worth reading, such as the weights of a geometric mean.
_LONG_LIST = re.compile(r"([-\d./e]+)(,? [-\d./e]+){6,}")
#: CVXPY prints some atoms by their class, such as HuberAtom, and not by their function.
_CLASS_NAME = re.compile(r"^([A-Z][a-z]+)(?:Atom|Approx)?(?=\()")
#: An index or a transpose of one of these needs brackets.
_OPERATORS = AddExpression, NegExpression, MulExpression, DivExpression


def describe(node: Node, names: Mapping[int, str] | None = None) -> str:
    """``names`` gives the text for some subtrees, keyed by their ``id``. So does a CVXPY label."""
    if names and id(node) in names:
        return names[id(node)]
    return node.label if _is_labelled(node) else _definition(node, names or {})


def _definition(node: Node, names: Mapping[int, str]) -> str:
    def text(arg: Node, wrap: tuple[type, ...] = ()) -> str:
        inner = describe(arg, names)
        has_name = id(arg) in names or _is_labelled(arg)
        return f"({inner})" if isinstance(arg, wrap) and not has_name else inner

    if isinstance(node, cp.Constant):
        return _constant(node)
    if not node.args:
        return node.name()
    if isinstance(node, Inequality | Equality):
        return (" == " if isinstance(node, Equality) else " <= ").join(map(text, node.args))
    if isinstance(node, AddExpression):
        return " + ".join(map(text, node.args)).replace("+ -", "- ")
    if isinstance(node, NegExpression):
        return "-" + text(node.args[0], (AddExpression,))
    if (source := broadcast_source(node)) is not None:
        return text(source, (AddExpression,))
    if _is_outer_product(node):
        return f"outer({', '.join(text(arg.args[0]) for arg in node.args)})"
    if isinstance(node, MulExpression | DivExpression):
        sign = "/" if isinstance(node, DivExpression) else "*@"[not isinstance(node, cp.multiply)]
        left = text(node.args[0], (AddExpression,))
        return f"{left} {sign} {text(node.args[1], (AddExpression, MulExpression, DivExpression))}"
    if name := _usual_name(node):
        return f"{name}({text(node.args[0])})"
    if isinstance(node, cp.Constraint):
        return f"{type(node).__name__}({', '.join(map(text, node.args))})"
    if isinstance(node, FancyIndex):
        return f"{text(node.args[0], _OPERATORS)}[{_index(node.key)}]"
    is_suffix = isinstance(node, Slice | transpose)
    name = own_name(node, [text(arg, _OPERATORS if is_suffix else ()) for arg in node.args])
    if not is_suffix:
        name = _CLASS_NAME.sub(lambda found: found[1].lower(), name)
    return _LONG_LIST.sub(r"\1, ...", " ".join(name.split()))


def quote(node: Node) -> str:
    """An expression for an error message."""
    return f"`{_shortened(describe(node))}`"


def describe_problem(
    objective: Node, constraints: Mapping[str, Node], names: Mapping[int, str] | None = None
) -> str:
    """A line for the objective and for each constraint, and then what their symbols stand for."""

    def text(node: Node) -> str:
        return _shortened(describe(node, names))

    def relation(constraint: Node) -> str:
        if is_lower_bound(constraint):
            return f"{text(constraint.args[1])} >= {text(constraint.args[0])}"
        if isinstance(constraint, Inequality | Equality):
            sign = "==" if isinstance(constraint, Equality) else "<="
            return f"{text(constraint.args[0])} {sign} {text(constraint.args[1])}"
        return text(constraint)

    roots = [objective, *constraints.values()]
    nodes = {id(x): x for root in roots for x in walk(root, lambda x: id(x) in (names or {}))}
    variables = {x.id: x for root in roots for x in root.variables()}
    width = max(map(len, constraints), default=0) + 1
    held = [f"{name + ':':{width}} {relation(each)}" for name, each in constraints.items()]
    held += [relation(each) for variable in variables.values() for each in variable.domain]
    labelled = filter(_is_labelled, nodes.values())
    symbols = [f"{x.label} = {_shortened(_definition(x, names or {}))}" for x in labelled]
    if numbers := list(filter(_is_named_number, nodes.values())):
        symbols.append(", ".join({f"{x.name()} = {scalar_value(x):.6g}": x for x in numbers}))
    sections = {objective.NAME: [text(objective.expr)], "subject to": held, "where": symbols}
    return "\n".join(
        f"{'' if index else title:10} {line}"
        for title, lines in sections.items()
        for index, line in enumerate(lines)
    )


def is_lower_bound(constraint: Node) -> bool:
    """Whether it is ``expression >= constant``, which CVXPY stores the other way round."""
    has_variables = [bool(variable_ids(side)) for side in constraint.args]
    return isinstance(constraint, Inequality) and has_variables == [False, True]


def _is_outer_product(node: Node) -> bool:
    are_vectors = all(isinstance(x, cp.reshape) and x.args[0].ndim == 1 for x in node.args)
    return type(node) is MulExpression and are_vectors and node.args[0].shape[1:] == (1,)


def _is_labelled(node: Node) -> bool:
    return isinstance(node, cp.Expression) and bool(node.args and node.label)


def _is_named_number(node: Node) -> bool:
    is_named = isinstance(node, cp.Parameter | cp.Constant) and node.name().isidentifier()
    return is_named and node.size == 1 and node.value is not None and node.name() != "inf"


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_QUOTE else text[:_LONGEST_QUOTE] + " ..."


def _index(key: Any) -> str:
    if isinstance(key, tuple):
        return ", ".join(map(_index, key))
    if isinstance(key, slice):
        parts = [key.start, key.stop] + [key.step] * (key.step is not None)
        return ":".join("" if part is None else str(part) for part in parts)
    if np.size(key) > _MOST_ENTRIES:
        return f"<{np.size(key)} {'flags' if np.asarray(key).dtype == bool else 'indices'}>"
    return "..." if key is ... else str(np.asarray(key).tolist())


def _usual_name(node: Node) -> str | None:
    """What a user calls an atom, where CVXPY prints something else."""
    if isinstance(node, Power):
        return {2: "square", 0.5: "sqrt"}.get(float(node.p.value))
    if node.size > 1:
        return None
    if isinstance(node, cp.quad_over_lin) and scalar_value(node.args[1]) == 1:
        return "sum_squares"
    if isinstance(node, Pnorm) and node.p == 2:
        return "norm"
    return type(node).__name__.lower() if isinstance(node, Sum | cp.max | cp.min) else None


def _constant(node: cp.Constant) -> str:
    if node.name().isidentifier():
        return node.name()
    if node.size == 1:
        return f"{scalar_value(node):.6g}"
    if node.size <= _MOST_ENTRIES and node.ndim == 1:
        return np.array2string(node.value, precision=4, separator=", ")
    return f"<{' x '.join(map(str, node.shape))} numbers>"
