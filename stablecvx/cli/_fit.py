"""Fit a model to a table."""

from __future__ import annotations

import sys
from dataclasses import replace

from .._common import number, showing_progress, write_atomically
from ..model_files import dumps
from ..reporting import render
from ..tables import METHOD_NAMES, Fitted, table_model
from . import _shared
from ._flags import BOUNDS
from ._shared import Arguments
from ._solvers import output_to_stderr, solver

NOT_CERTIFIED = 3
#: Seconds before a fit shows its progress, by whether that goes to a terminal.
_PATIENCE = {True: 1.0, False: 15.0}


def run(arguments: Arguments, notes: list[str]) -> int:
    _shared.check_outputs(arguments.files, [arguments.out, arguments.weights, arguments.report])
    data = _shared.training(arguments, notes)
    names = [*BOUNDS, "scheme", "solver", "keep_class_share", "standardize"]
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    given |= {"solver": solver(arguments.solver)} if arguments.solver else {}
    outputs = {}
    with output_to_stderr(), showing_progress(delay=_PATIENCE[sys.stderr.isatty()]):
        fitted = Fitted.of(data, arguments.tune, given, notes)
        if arguments.report:
            title = f"{METHOD_NAMES[fitted.method]} model of {data.target}"
            outputs[arguments.report] = render(
                fitted.model, *data.rows, fitted.test, title, notes, fitted.intervals
            )
    if arguments.out:
        outputs[arguments.out] = dumps(table_model(fitted))
    if arguments.weights:
        outputs[arguments.weights] = _shared.by_input_row(fitted.weights)
    details = fitted.details
    write_atomically(outputs)
    if arguments.json:
        _shared.print_json(details)
    else:
        _print(fitted)
    return 0 if all(x.converged for x in fitted.per_problem("certificate_")) else NOT_CERTIFIED


def _print(fitted: Fitted) -> None:
    print(replace(table_model(fitted).summary(), warnings=[]))  # they follow, on standard error
    if fitted.method == "select":
        ties = fitted.model[0].ties_.rename_axis(None).to_string(float_format=number)
        print(f"\nEach feature's tie to the target, before and after balancing:\n{ties}")
    for name, score in fitted.scores.items():
        print(f"\n{name}:\n{score}")
