"""What a study is made of: data for a seed, methods, and settings."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ...datasets import Sample
from ..running import fingerprint

SETTING = ["study", "problem", "n", "p", "bias"]
COLUMNS = (*SETTING, "seed", "method", "environment", "metric", "value")


@dataclass(frozen=True)
class Split:
    """Training rows, and test rows from several environments.

    Attributes
    ----------
    X, y, X_test, y_test : arrays or frames
        The training rows and the test rows.
    environment : array
        One label for each test row.
    beta : array of shape (p,), optional
        The true coefficients. A model with ``coef_`` is then scored on them too.
    stable : boolean array of shape (p,), optional
        Splits that score into the stable features and the others.
    balance_mask : boolean array of shape (p, p), optional
        Given to each method whose own ``balance_mask`` is None.
    biased : boolean array of shape (p,), optional
        The features that selection ties to y. The error of the others' coefficients then counts
        only these, as in DWR's table.
    """

    X: Any
    y: Any
    X_test: Any
    y_test: Any
    environment: ArrayLike
    beta: ArrayLike | None = None
    stable: ArrayLike | None = None
    balance_mask: ArrayLike | None = None
    biased: ArrayLike | None = None

    @classmethod
    def simulate(
        cls,
        make: Callable[..., Sample],
        seed: int,
        n: int,
        p: int,
        bias: float,
        tests: Sequence[float],
        test_rows: int = 2000,
    ) -> Split:
        """Train on ``make(n, p, bias, random_state=...)``, and test at each bias in ``tests``.

        Parameters
        ----------
        make
            A generator from `stablecvx.datasets`, or a function like one.
        seed
            The seed of all the samples.
        n
            The number of rows.
        p
            The number of features.
        bias
            The bias of the training sample.
        tests
            The bias of each test environment.
        test_rows
            The number of rows in each test environment.
        """
        train = make(n, p, bias, random_state=np.random.default_rng([seed, 0]))
        samples = [
            make(test_rows, p, each, random_state=np.random.default_rng([seed, index]))
            for index, each in enumerate(tests, 1)
        ]
        X, y = (np.concatenate([getattr(sample, part) for sample in samples]) for part in "Xy")
        return cls(train.X, train.y, X, y, np.repeat(tests, test_rows), train.beta, train.stable)

    def further_rows(self, model: Any) -> list[dict[str, Any]]:
        """A built-in study's own measures of a fitted ``model``. This may change."""
        return []


@dataclass(frozen=True)
class Study:
    """A study of your own, for `reproduce`.

    Parameters
    ----------
    name : str
        Letters, digits, ``-`` and ``_``. It names the study's files.
    draw : function
        ``draw(seed, **setting)`` returns a `Split`, and the same one each time.
    methods : mapping of names to unfitted estimators
        All regressors, or all classifiers with ``predict_proba``.
    settings : sequence of mappings
        ``n``, ``p`` and ``bias`` have columns of their own in the results. Any other keys are
        written out in ``problem``.
    repeats : int
        The number of seeds.
    shift : str
        What the test environments differ in, for the figures' axis.
    """

    name: str
    draw: Callable[..., Split]
    methods: Mapping[str, Any]
    settings: Sequence[Mapping[str, Any]] = ({},)
    repeats: int = 10
    shift: str = "test environment"


@dataclass(frozen=True)
class Case:
    """One setting of a study.

    ``methods`` share one cell for each seed, which is the same cell in a later run if
    ``fingerprint`` is. Each of ``added`` has cells of its own.
    """

    labels: Mapping[str, Any]
    draw: Callable[[int], Split]
    methods: Mapping[str, Any]
    classifies: bool
    repeats: int
    fingerprint: Any
    origin: str = "ours"
    shift: str = "test environment"
    #: The paper and the problem under which `published` has figures for it.
    source: tuple[str, str] | None = None
    added: Mapping[str, Any] = field(default_factory=dict)
    #: Further figures of a fitted model, where its paper's table has a protocol of its own.
    tabled: Callable[[Any], Mapping[str, float]] | None = None
    #: Whether ``methods`` are only some of those that ``fingerprint`` stands for.
    narrowed: bool = False

    @property
    def groups(self) -> list[tuple[Mapping[str, Any], Any]]:
        """The methods that share a cell, with what identifies that cell."""
        key = [self.fingerprint, "only", *self.methods] if self.narrowed else self.fingerprint
        shared = [(self.methods, key)] if self.methods else []
        return shared + [
            ({name: estimator}, [self.fingerprint, name, fingerprint(estimator)])
            for name, estimator in self.added.items()
        ]


@dataclass(frozen=True)
class Outcome:
    """A case, with its rows of the results."""

    case: Case
    results: pd.DataFrame

    @cached_property
    def summary(self) -> pd.DataFrame:
        """Each metric's mean over the seeds, with its standard error."""
        keys, done = [*SETTING, "method", "environment", "metric"], self.results["status"] == "ok"
        groups = self.results[done].groupby(keys, sort=False, dropna=False)["value"]
        return groups.agg(mean="mean", std_error="sem", repeats="count").reset_index()
