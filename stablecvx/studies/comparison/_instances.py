"""The problems that solvers are compared on: the test set, the papers' own, and the user's."""

from __future__ import annotations

import contextlib
import itertools
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from importlib.resources import files
from pathlib import Path
from typing import Any

import cloudpickle
import cvxpy as cp
import joblib
import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils.validation import check_X_y

from ... import datasets
from ..._common import Array, Location, check_count, quietly
from ..._engine import Joined
from ...about import KINDS, TEST_SETS
from ...errors import WeightWarning
from ...estimators import CRLR, DWR, Arguments, like
from ._by_hand import CHANGES, SIZES, by_hand
from ._own_problems import Alternation, digest_of, fresh_copy

_PROGRAMS: dict[str, Any] = {"dwr": DWR, "crlr": CRLR}
#: A wide instance has more pairs of features than rows.
_SIZES = {"tall": ((100, 6), (300, 8), (1000, 10)), "wide": ((16, 20), (32, 30), (64, 40))}
_BOUNDS = {
    "slack": {"imbalance_fraction": 0.5, "dispersion_ratio": 1.5},
    "tight": {"imbalance_fraction": 0.1, "dispersion_ratio": 1.01},
}
_LOCAL_SIZES = ((100, 6), (200, 6), (300, 6))
#: Without a bound on β, DWR would fit its few rows exactly.
_WIDE_L1 = 2.0
#: A badly scaled instance's columns span this many powers of ten, and its target is this large.
_DECADES, _TARGET_SCALE = 4, 1e3
_PUBLIC: dict[str, Any] = {
    "dwr-king-county": datasets.load_king_county,
    "dwr-wine": datasets.load_wine_quality,
    "dwr-bike-sharing": datasets.load_bike_sharing,
    "dwr-student": datasets.load_student,
    "crlr-heart-disease": datasets.load_heart_disease,
    "crlr-adult": datasets.load_adult,
    "crlr-office-caltech": datasets.load_office_caltech,
}
_PUBLIC_ROWS, _PUBLIC_COLUMNS = 500, 16
_MOST_SELECTED = 40  # features; with more, hardly any row survives selection


@dataclass(frozen=True, eq=False)
class Instance:
    """One problem for the solvers.

    Attributes
    ----------
    problem : str
        Its name. Instances of one problem differ in size and seed.
    estimator : DWR or CRLR
        Unfitted. For a CVXPY problem, it is an estimator that calls `stablecvx.alternate`.
    n, p, seed : int
        The rows, the columns and the seed of the data. For a CVXPY problem, n counts the weights
        and p the other unknowns.
    data : callable
        ``data()`` returns X and y, or a new copy of the CVXPY problem and its weights.
    digest : str or None
        Of the estimator and the data, unless those follow from the name, the size and the seed.
    best_known : float or None
        The best feasible objective that is known. The test sets have one for each generated
        instance at seed 0.
    """

    problem: str
    estimator: Any
    n: int
    p: int
    seed: int
    data: Callable[[], tuple[Any, Any]]
    digest: str | None = None
    best_known: float | None = None

    def step(self, kind: str = "weight_step") -> cp.Problem:
        """The first step of a ``kind``, ``"weight_step"`` or ``"beta_step"``, that a fit takes."""
        if kind not in KINDS[:2]:
            raise ValueError(f"A step is a 'beta_step' or a 'weight_step'; got {kind!r}.")
        return self.stepper()(kind)

    def stepper(self) -> Callable[[str], cp.Problem]:
        """A function like `step` that finds the feasible start only once."""
        X, y = self.data()
        start = self.plain().set_params(scheme="two_stage")
        if isinstance(start, Alternation):
            result = start.fit(X, y).result_
            return lambda kind: getattr(result, kind)()
        with quietly(WeightWarning):  # this fit only finds the weights to start from
            start.set_params(n_restarts=0).fit(X, y)
        arguments = Arguments.of(like(start))
        bounds = {name: start.bounds_[name] for name in start.paper_program.roles}
        data, target = arguments.scaled(X), y if isinstance(start, DWR) else y == start.classes_[1]

        def step(kind: str) -> cp.Problem:
            program = arguments.program(data, target, bounds)
            if kind == "beta_step":
                return program.beta_step(start.weights_)
            return program.weight_step(np.ravel(start.coef_) * data.scale, start.weights_)

        return step

    def plain(self) -> Any:
        """A copy of the estimator with the default solvers and their default options."""
        return clone(self.estimator).set_params(
            solver="auto", beta_solver=None, solver_options=None
        )


def solver_problems(
    data: Location | None = None, seeds: int = 1, name: str = "stable48"
) -> list[Instance]:
    """A test set, with up to seven more instances from the public files.

    Parameters
    ----------
    data : path, optional
        The folder of public files, by default ``STABLECVX_DATA``. Absent files are left out.
    seeds : int
        How many draws of each generated instance.
    name : {"stable48", "stable60", "stable72"}
        The 48 are both papers' programs, tall and wide, with slack and tight bounds, well and badly
        scaled, each at three sizes. The 60 add six programs in plain CVXPY, each at two sizes.
        The 72 add four with several local solutions, each at three sizes.
    """
    if name not in TEST_SETS:
        raise ValueError(f"The test sets are {', '.join(TEST_SETS)}; got {name!r}.")
    return [*_every_generated(seeds, name), *_public(data)]


def _every_generated(seeds: int, name: str = TEST_SETS[-1]) -> list[Instance]:
    parts = (_generated, _by_hand, _with_local_solutions)[: TEST_SETS.index(name) + 1]
    return [
        replace(x, best_known=_best_known().get((x.problem, x.n, x.p, x.seed)))
        for part in parts
        for x in part(seeds)
    ]


@cache
def _best_known() -> dict[Any, float]:
    """``benchmarks/best_known.py`` writes this table."""
    with (files(__package__) / "best_known.csv").open() as file:
        return pd.read_csv(file, index_col=["problem", "n", "p", "seed"])["objective"].to_dict()


def _generated(seeds: int) -> list[Instance]:
    check_count("seeds", seeds, 1)
    found = []
    for parts in itertools.product(_PROGRAMS, _SIZES, _BOUNDS, ("scaled", "unscaled")):
        program, shape, bounds, scaling = parts
        l1 = _WIDE_L1 * (_TARGET_SCALE if scaling == "unscaled" else 1)
        more = {"lambda1": l1} if (program, shape) == ("dwr", "wide") else {}
        estimator = _PROGRAMS[program](**_BOUNDS[bounds], **more, standardize=False)
        for (n, p), seed in itertools.product(_SIZES[shape], range(seeds)):
            make = partial(_draw, program, n, p, seed, scaling == "unscaled")
            found.append(Instance("-".join(parts), estimator, n, p, seed, make))
    return found


def _by_hand(seeds: int) -> list[Instance]:
    return [
        Instance(f"hand-{change}", Alternation(), n, p, seed, partial(by_hand, change, n, p, seed))
        for change, (n, p), seed in itertools.product(CHANGES, SIZES, range(seeds))
    ]


def _with_local_solutions(seeds: int) -> list[Instance]:
    """Loose bounds on few rows let the weights keep any of several subsets that fit well."""
    found = []
    for (n, p), seed in itertools.product(_LOCAL_SIZES, range(seeds)):
        draw = partial(_draw, "dwr", n, p, seed)
        # With the classes' shares free, CRLR's weights would simply drop one class.
        crlr = CRLR(0.2, 3 / n, 1.0, keep_class_share=True, standardize=False)
        problems = {
            "dwr": (DWR(lambda2=0.1, lambda3=5.0, standardize=False), draw),
            "dwr-l1": (DWR(lambda1=1.5, lambda2=0.1, lambda3=6.0, standardize=False), draw),
            "crlr": (crlr, partial(_with_classes, draw)),
            "trim": (Alternation(), partial(by_hand, "trim", n, p, seed)),
        }
        found += [Instance(f"local-{k}", x, n, p, seed, make) for k, (x, make) in problems.items()]
    return sorted(found, key=lambda instance: instance.problem)


def _with_classes(draw: Callable[[], tuple[Array, Array]]) -> tuple[Array, Array]:
    """The class is whether y is far from 0, which no line separates."""
    X, y = draw()
    return X, 1.0 * (np.abs(y) > np.median(np.abs(y)))


def _draw(program: str, n: int, p: int, seed: int, unscaled: bool = False) -> tuple[Array, Array]:
    if program == "crlr":
        sample = datasets.make_binary_selection_bias(n, p, random_state=seed)
    else:
        sample = datasets.make_selection_bias(n, min(p, _MOST_SELECTED), random_state=seed)
    X, y = sample.X, sample.y
    if X.shape[1] < p:
        X = np.hstack([X, np.random.default_rng(seed + 1).standard_normal((n, p - X.shape[1]))])
    if unscaled:
        X = X * np.logspace(-_DECADES / 2, _DECADES / 2, p)
        y = y * _TARGET_SCALE if program == "dwr" else y
    return X, y


def _public(data: Location | None) -> list[Instance]:
    if data is not None and not Path(data).is_dir():
        raise ValueError(f"{data} is not a folder.")
    found, folder = [], data or os.environ.get("STABLECVX_DATA")
    for name, load in _PUBLIC.items() if folder else ():
        with contextlib.suppress(FileNotFoundError):
            table = load(folder)
            rows = np.flatnonzero(table.environment == table.train)
            rows = np.random.default_rng(0).permutation(rows)[:_PUBLIC_ROWS]
            X = table.X.select_dtypes("number").iloc[rows, :_PUBLIC_COLUMNS].to_numpy(float)
            y, kind = table.y.to_numpy(float)[rows], _PROGRAMS[name.partition("-")[0]]
            y = y if kind is DWR else 1.0 * (y == y.max())
            found.append(_given(name, kind(standardize=True), X, y))
    return found


def _own(name: str, given: Any) -> Instance:
    if not (isinstance(given, tuple | list) and len(given) in (2, 3)):
        raise ValueError(
            f"Problem {name!r} must be a pair (problem, W) or a triple (estimator, X, y); got a "
            f"{type(given).__name__}."
        )
    if len(given) == 3:
        return _given(name, *given)
    joined = Joined(*given)
    joined.reader.read_problem(joined.problem)  # this refuses a problem before any solver runs
    n, size = joined.W.size, sum(variable.size for variable in joined.given.variables())
    data = partial(fresh_copy, *fresh_copy(*given))
    return Instance(name, Alternation(), n, size - n, 0, data, digest_of(*given))


def _given(name: str, estimator: Any, X: Any, y: Any) -> Instance:
    rows, target = check_X_y(X, y, dtype=np.float64)
    if not (isinstance(estimator, DWR) or isinstance(estimator, CRLR) and len(set(target)) == 2):
        raise ValueError(f"Problem {name!r} needs a DWR, or a CRLR with two classes.")
    digest = joblib.hash((_identity(estimator), rows, target))
    return Instance(name, estimator, len(rows), rows.shape[1], 0, lambda: (rows, target), digest)


def _identity(estimator: Any) -> dict[str, Any]:
    """Parameters in a form that hashes alike in every run, a function of constraints included."""
    parameters = {**estimator.get_params(), "class": type(estimator).__name__}
    code = ["constraints", "program"]
    code += [x for x in ("solver", "beta_solver") if not isinstance(parameters[x], str | None)]
    return parameters | {name: cloudpickle.dumps(parameters[name]) for name in code}


def instances_of(
    problems: Any,
    sizes: Sequence[tuple[int, int]] | None = None,
    seeds: int = 1,
    data: Location | None = None,
    quick: bool = False,
) -> list[Instance]:
    """From the arguments of `compare`."""
    check_count("seeds", seeds, 1)
    if isinstance(problems, Mapping):
        if sizes is not None or seeds != 1 or data is not None:
            raise ValueError("sizes, seeds and data apply to the built-in problems only.")
        return [_own(name, given) for name, given in problems.items()]
    asked = [problems] if isinstance(problems, str) else list(problems)
    if any(not isinstance(name, str | Instance) for name in asked):
        raise ValueError("Give your own problems by name, as in problems={'mine': (problem, W)}.")
    named = [name for name in asked if isinstance(name, str) and name not in _PROGRAMS]
    if data is not None and not named:
        raise ValueError("data applies to the test sets only.")
    if sizes is not None and not set(asked) & set(_PROGRAMS) and not named:
        raise ValueError("sizes applies to the built-in problems only.")
    found = []
    for name in asked:
        if isinstance(name, Instance):
            found.append(name)
        elif name in _PROGRAMS:
            found += _papers(name, sizes, seeds, quick)
        else:
            found += _from_test_set(name, sizes, seeds, data, quick)
    return found


def _papers(name: str, sizes: Any, seeds: int, quick: bool) -> list[Instance]:
    if sizes is None:
        sizes = [(200, 6), (500, 6)] if quick else [(500, 6), (2000, 6), (500, 10), (2000, 10)]
    for n, p in sizes:
        check_count("A size's n", n, 10)
        check_count("A size's p", p, 6 if name == "dwr" else 2)
    return [
        Instance(
            name, _PROGRAMS[name](standardize=False), n, p, seed, partial(_draw, name, n, p, seed)
        )
        for (n, p), seed in itertools.product(sizes, range(seeds))
    ]


def _from_test_set(
    name: str, sizes: Any, seeds: int, data: Location | None, quick: bool
) -> list[Instance]:
    if name in TEST_SETS:
        chosen = solver_problems(data, seeds, name)
    else:
        known = _public(data) if name in _PUBLIC else _every_generated(seeds)
        chosen = [each for each in known if each.problem == name]
    if not chosen and name in _PUBLIC:
        raise ValueError(f"{name} needs its public file; give data, or set STABLECVX_DATA.")
    if not chosen:
        raise ValueError(
            f"Unknown problem {name!r}; choose from dwr, crlr, {', '.join(TEST_SETS)}, and those "
            f"sets' problems, such as {known[0].problem}."
        )
    present = dict.fromkeys(f"{each.n}x{each.p}" for each in chosen)
    if sizes is None and quick and name in TEST_SETS:
        sizes = [each[0] for each in _SIZES.values()]
    chosen = [x for x in chosen if sizes is None or (x.n, x.p) in map(tuple, sizes)]
    if not chosen:
        raise ValueError(f"{name} has only the sizes {', '.join(present)}.")
    return chosen
