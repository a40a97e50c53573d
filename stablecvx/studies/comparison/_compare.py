"""Compare solvers on the same printed programs."""

from __future__ import annotations

import itertools
import numbers
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ..._common import Location, check_count, to_csv
from ..._engine import WORK_COLUMNS, available_solvers, takes_steps
from ...about import KINDS, MEASURES, TEST_SETS
from ...solvers import LEVELS, Level
from ..running import Cell, StudyResult, close_idle, publish, run_cells
from ._entries import entries_of
from ._instances import Instance, instances_of
from ._quality import fastest_is_not_best, objective_gaps, records
from ._ranking import rank, summarise
from ._report import render
from ._reported import reported_cells
from ._step_folders import exported_instances, read_index
from ._trial import Trial, run_trial

_COLUMNS = (
    *("study", "problem", "n", "p", "accuracy", "solver", "kind", "repeat", "claimed", "verified"),
    *("objective", "violation", "optimality", "compile_time", "solve_time", "rounds", "gram_time"),
    *("peak_bytes", "trace", "machine"),
    *("seed", "level", "solver_name", "warm_start", "time_limit", "cpu_time", *WORK_COLUMNS),
    *("start_objective", "scope", "penalised", "reported", "objective_gap", "best_known"),
)
_MOST_STEP_ENTRIES = 5e6  # the independent check of a step needs its lifted matrix


def compare(
    out: Location,
    *,
    solvers: Sequence[Any] | Mapping[str, Any] | None = None,
    problems: Sequence[str | Instance] | Mapping[str, tuple[Any, ...]] | None = None,
    sizes: Sequence[tuple[int, int]] | None = None,
    seeds: int = 1,
    data: Location | None = None,
    accuracies: Sequence[float | str] | None = None,
    warm_starts: Sequence[bool] = (True,),
    kinds: Sequence[str] = KINDS,
    rank_by: str = "total_time",
    steps: Location | None = None,
    answers: Mapping[str, Location] | None = None,
    repeats: int | None = None,
    time_limit: float | None = None,
    memory_limit: float = 8.0,
    quick: bool = False,
    jobs: int = 1,
    scheduler: str | None = None,
    retry_failed: bool = False,
    progress: bool = True,
) -> StudyResult:
    """Time solvers on problems, check every answer independently, and rank the solvers.

    Parameters
    ----------
    out : path
        The folder for ``results.csv``, ``summary.csv``, ``ranking.csv``, the figures,
        ``report.tex`` and ``report.html``. A run resumes from the results that are there.
    solvers : sequence or dict, optional
        Each entry is anything that ``solver=`` takes, or a pair ``(solver, options)``. A dict gives
        the entries labels. By default, all the solvers that are installed or registered.
    problems : sequence or dict, optional
        ``"dwr"`` and ``"crlr"`` are the papers' problems, and are the default. ``"stable48"``,
        ``"stable60"`` and ``"stable72"`` are the test sets. Their problems can be named one by one,
        or given as `Instance` objects.
        A dict maps a name to your own problem. That is ``(problem, W)``, as for `alternate`, or
        ``(estimator, X, y)`` with an unfitted `DWR` or `CRLR`, whose ``solver_options`` go to the
        timed solvers that they are meant for.
    sizes : sequence of (n, p), optional
        For the papers' problems; of the test set, only these sizes are kept.
    seeds : int
        How many draws of each generated problem.
    data : path, optional
        The folder of public files for the test set, by default ``STABLECVX_DATA``.
    accuracies : sequence of "low", "high" or float, optional
        A number is asked of the solver, and checked like ``"high"``. The default is both levels for
        the test set, and else ``"high"``.
    warm_starts : sequence of bool
        ``(True, False)`` also times each fit with warm starts turned off.
    kinds : sequence of "beta_step", "weight_step" and "fit"
        Frozen steps are left out where n p² exceeds five million.
    rank_by : {"total_time", "solve_time", "cpu_time", "iterations"}
        What the ranking is in order of. The total includes the time to compile.
    steps : path, optional
        A folder from `export_steps`. Its steps are then compared, and by default its problems.
    answers : dict, optional
        Maps a label to a folder of answers to those steps. They are checked, and ranked beside the
        solvers with the times that they report.
    repeats : int, optional
        How often each solve is timed; 3 by default.
    time_limit : float, optional
        Seconds for each solve, 300 by default. Starting, preparing and checking do not count.
    memory_limit : float
        Gigabytes for the solver's process and all its children.
    quick : bool
        Defaults that finish within two minutes.
    jobs, scheduler, retry_failed, progress
        As in `reproduce`. More than one job makes the solves disturb each other's times.

    Returns
    -------
    StudyResult
    """
    if solvers is None:
        solvers = ("DUAL", "CLARABEL", "OSQP") if quick else available_solvers()
    entries = entries_of(solvers)
    repeats = (1 if quick else 3) if repeats is None else repeats
    time_limit = (20.0 if quick else 300.0) if time_limit is None else time_limit
    check_count("repeats", repeats, 1)
    if not set(kinds) <= set(KINDS):
        raise ValueError(f"kinds must be among {', '.join(KINDS)}; got {kinds!r}.")
    if not (time_limit > 0 and memory_limit > 0):
        raise ValueError("The limits on time and memory must be positive.")
    if not (isinstance(warm_starts, Sequence) and warm_starts and {*warm_starts} <= {True, False}):
        raise ValueError(f"warm_starts must list True, False or both; got {warm_starts!r}.")
    if rank_by not in MEASURES:
        raise ValueError(f"rank_by must be one of {', '.join(MEASURES)}; got {rank_by!r}.")
    if (steps is None) != (not answers) or not isinstance(answers or {}, Mapping):
        raise ValueError("Give both the folder of steps and a labelled folder of answers to them.")
    if steps is not None:
        kinds = [kind for kind in kinds if kind in set(read_index(steps)["kind"])]
        if problems is None:
            problems, data = exported_instances(steps, data), None
    problems = ("dwr", "crlr") if problems is None else problems
    instances = instances_of(problems, sizes, seeds, data, quick)
    if accuracies is None:
        whole_set = not isinstance(problems, Mapping) and any(x in problems for x in TEST_SETS)
        accuracies = list(LEVELS) if whole_set and not quick else ["high"]
    levels, cells = list(map(_level, accuracies)), []
    for instance, level, entry, warm in itertools.product(
        instances, levels, entries, dict.fromkeys(warm_starts)
    ):
        # A frozen step is always solved from cold, and a whole method has nothing to start from.
        stepwise, first = takes_steps(entry.solver), warm == warm_starts[0]
        has_steps = stepwise and first and instance.n * instance.p**2 <= _MOST_STEP_ENTRIES
        possible = {
            "fit": True,
            "weight_step": has_steps,
            "beta_step": has_steps and instance.p > 0,
        }
        chosen = tuple(kind for kind in KINDS if kind in kinds and possible[kind])
        if chosen and (stepwise or first):
            trial = Trial(instance, entry, level, warm or not stepwise, chosen, repeats, time_limit)
            cells.append(_cell(trial, memory_limit))
    if steps is not None and answers:
        cells += reported_cells(steps, answers, instances, kinds, levels, time_limit)
    if not cells:
        raise ValueError("There is nothing to compare: no solver applies to any problem and kind.")
    try:
        gaps = partial(objective_gaps, instances=instances)
        results = run_cells(cells, out, _COLUMNS, jobs, scheduler, retry_failed, progress, gaps)
    finally:
        close_idle()
    summary = summarise(results)
    ranking = rank(summary, rank_by)
    findings = [*fastest_is_not_best(summary, ranking), *records(summary, instances)]
    tables = {"summary.csv": to_csv(summary), "ranking.csv": to_csv(ranking)}
    files = {**tables, **render(results, summary, ranking, findings)}
    return replace(publish(out, results, summary, files), ranking=ranking, findings=findings)


def _level(accuracy: Any) -> Level:
    if isinstance(accuracy, str) and accuracy in LEVELS:
        return LEVELS[accuracy]
    if not (isinstance(accuracy, numbers.Real) and 0 < float(accuracy) < 1):
        raise ValueError(
            f"Each accuracy must be 'low', 'high' or in the range (0, 1); got {accuracy!r}."
        )
    return Level(float(accuracy))


def _cell(trial: Trial, memory_limit: float) -> Cell:
    instance, level = trial.instance, trial.level
    labels = {"study": "compare", "problem": instance.problem, "n": instance.n, "p": instance.p}
    labels |= {"accuracy": level.accuracy, "solver": trial.entry.label}
    labels |= {"seed": instance.seed, "level": level.name}
    identity = [instance.digest, trial.entry.digest, trial.repeats, trial.kinds, trial.warm_start]
    arguments = {"trial": trial, "memory_limit": memory_limit}
    return Cell(run_trial, labels, arguments, identity, list(map(trial.part, trial.kinds)))
