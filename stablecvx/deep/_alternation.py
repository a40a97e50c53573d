"""DGBR's fit: a start, then the network's step and the program in W and beta, in turn."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._common import Array, Progress
from .._engine import FEASIBILITY, ConstraintCheck, Settings
from ..errors import InfeasibleBoundsError
from ..estimators import Fit, ProgramSolver, Rule, Solution, trials
from ..programs import DGBRProgram, Network, OpenBound
from ._certificate import DeepCertificate
from ._training import TERMS, NetworkStep, Parameters


class _Training(NamedTuple):
    """Penalties that stand for the automatic bounds while a network is trained, and for how long.

    The two decays are for `_DECAY_ROWS` rows, and fall with the square root of n. That of λ2 is a
    multiple of the mean squared error of one entry under uniform weights.
    """

    lambda2: float
    lambda4: float
    lambda7: float
    iterations: int


#: The guide is the network whose codes the first weights balance. It is trained briefly and with
#: little decay, so its codes are nonlinear and have not yet fitted the noise in the labels. The
#: codes of a nearly linear encoder leave the biased features twice as correlated with the label.
_GUIDE = _Training(lambda2=1.0, lambda4=1e-4, lambda7=1e-4, iterations=35)
#: The model's own network, which is trained afresh on those weights.
_MODEL = _Training(lambda2=1.5, lambda4=1e-4, lambda7=5e-4, iterations=60)
_DECAY_ROWS = 2000
#: L-BFGS iterations, for a training that has bounds to meet and for a step of the network.
_BOUNDED_ITERATIONS, _STEP_ITERATIONS = 300, 80
#: The automatic λ2 is this multiple of its term at the start.
_RECONSTRUCTION_RATIO = 1.25
#: The rounds end once one lowers the objective by less than this fraction.
_LEAST_GAIN = 1e-3
#: The start's weights are only a guide, so they are found to this tolerance.
_ROUGH = 1e-3


@dataclass
class DeepFit:
    """``bounds`` has all seven. Those named in ``automatic`` are infinite until they are chosen."""

    X: Array
    y: Array
    counts: Array | None
    bounds: dict[str, float]
    automatic: Collection[str]
    rule: Rule
    settings: Settings
    fit_intercept: bool

    @property
    def _copies(self) -> Array:
        return np.ones(len(self.y)) if self.counts is None else self.counts

    def run(self, first: Parameters, most_rounds: int) -> tuple[Solution, Network]:
        at, W = self._start(first)
        if "lambda4" in self.automatic:
            self.bounds["lambda4"] = float(at.beta @ at.beta)
        if "lambda7" in self.automatic:
            self.bounds["lambda7"] = float(at.network.size())
        chosen = {"lambda1", "lambda3"} & set(self.automatic)
        solution = self._solve(at, W, chosen)
        self.bounds |= solution.bounds
        if "lambda2" in self.automatic:
            self.bounds["lambda2"] = _RECONSTRUCTION_RATIO * solution.certificate["lambda2"].value
        rounds, network, gain = [(solution, at.network)], at.network, 0.0
        for _ in range(most_rounds):
            at, unmet = self._step(solution, network).solve(_STEP_ITERATIONS)
            found = solution if unmet else self._solve(at, solution.W)
            if "lambda1" in self.automatic and not self.rule.keeps_classes(found.W):
                found = solution
            gain = max(1 - found.objective / solution.objective, 0.0)
            if gain > 0:
                solution, network = found, at.network
                rounds.append((solution, network))
            if gain < _LEAST_GAIN:
                break
        return self._conclude(rounds, gain), network

    def _program(self, network: Network, **changes: float) -> DGBRProgram:
        bounds = {name: self.bounds[name] for name in DGBRProgram.roles} | changes
        return DGBRProgram(
            self.X,
            self.y,
            network,
            **bounds,
            fit_intercept=self.fit_intercept,
            sample_weight=self.counts,
        )

    def _solve(self, at: Parameters, W: Array, automatic: Collection[str] = ()) -> Solution:
        program = self._program(at.network, **{name: OpenBound() for name in automatic})
        start = None if automatic else Fit(W, at.beta, at.intercept)
        solver = ProgramSolver(program, self.settings, automatic, start=start)
        return next(trials(solver, [self.rule])).solution

    def _step(self, solution: Solution, network: Network) -> NetworkStep:
        bounds = {name: self.bounds[name] for name in ("lambda1", "lambda2", "lambda7")}
        at = Parameters(network, solution.beta, solution.intercept)
        return NetworkStep(self.X, self.y, solution.W, self._copies, at, bounds)

    def _start(self, at: Parameters) -> tuple[Parameters, Array]:
        """A network, and weights with which it meets every bound that is a number.

        A guide is trained on uniform weights, and the network on weights that balance its codes.
        """
        uniform, free = self._copies / self._copies.sum(), self.bounds | {"lambda1": math.inf}
        W = self._balancing_weights(self._train(at, uniform, _GUIDE, free)[0].network)
        # The program in W sees to the balance, unless the dispersion bound may not let it.
        left_out = "lambda3" in self.automatic or not self.bounds["lambda1"]
        at, unmet = self._train(at, W, _MODEL, free if left_out else self.bounds)
        # The beta-step sees to the bounds on beta.
        if unmet := [name for name in unmet if name not in ("lambda4", "lambda5")]:
            listed = " and ".join(f"{name}={self.bounds[name]:g}" for name in unmet)
            raise InfeasibleBoundsError(
                f"No network was found that meets {listed} together with the other bounds. The "
                "search is local, so this says what was found, and not what is possible.",
                {**self.bounds, **dict.fromkeys(unmet, math.inf)},
            )
        return at, W

    def _train(
        self, at: Parameters, W: Array, training: _Training, bounds: dict[str, float]
    ) -> tuple[Parameters, list[str]]:
        Progress.tick("training the network")
        n, moving = self._copies.sum(), ["beta", *["intercept"] * self.fit_intercept]
        penalties = {
            "lambda2": training.lambda2 * n / self.X.shape[1],
            "lambda4": training.lambda4 * math.sqrt(_DECAY_ROWS / n),
            "lambda7": training.lambda7 * math.sqrt(_DECAY_ROWS / n),
        }
        penalties = {name: size for name, size in penalties.items() if name in self.automatic}
        step = NetworkStep(self.X, self.y, W, self._copies, at, bounds, penalties, moving)
        bounded = any(bounds[name] < math.inf for name in TERMS)
        return step.solve(_BOUNDED_ITERATIONS if bounded else training.iterations)

    def _balancing_weights(self, network: Network) -> Array:
        """The least dispersed that the automatic rule allows, drawn in to any bound on that."""
        program = self._program(network, lambda1=OpenBound(), lambda2=math.inf, lambda3=math.inf)
        settings = replace(self.settings, scheme="two_stage", tol=_ROUGH, verbose=False)
        uniform = self._copies / (n := self._copies.sum())
        if self.bounds["lambda1"] == math.inf and "lambda1" not in self.automatic:
            return uniform
        W = ProgramSolver(program, settings, {"lambda1"}, weights_only=True).solve(self.rule).W
        W = W / W.sum()
        allowed = max(self.bounds["lambda3"] / self.rule.dispersion_ratio - 1 / n, 0.0)
        spread = float(np.sum((W - uniform) ** 2 / self._copies))
        return W if spread <= allowed else uniform + math.sqrt(allowed / spread) * (W - uniform)

    def _conclude(self, rounds: list[tuple[Solution, Network]], gain: float) -> Solution:
        solution, network = rounds[-1]
        inner, values = solution.certificate, {"lambda7": float(network.size())}
        values["lambda2"] = inner["lambda2"].value
        checks = {
            k: ConstraintCheck(v, self.bounds[k], self.bounds[k] - v) for k, v in values.items()
        }
        excess = values["lambda7"] / self.bounds["lambda7"] - 1 if values["lambda7"] else 0.0
        certificate = DeepCertificate(
            inner.constraints | checks,
            max(inner.max_violation, excess),
            inner.kkt_residual,
            inner.converged and excess <= FEASIBILITY,
            inner.stop_reason,
            "W and beta, with the network fixed",
            inner.gap,
            self._step(solution, network).residual(),
            gain,
        )
        history = pd.DataFrame(
            {
                "objective": each.objective,
                **{name: check.value for name, check in each.certificate.constraints.items()},
                "lambda7": float(its_network.size()),
                "kkt_residual": each.certificate.kkt_residual,
            }
            for each, its_network in rounds
        ).rename_axis("round")
        return replace(solution, bounds=self.bounds, certificate=certificate, history=history)
