"""Fit a model to a table."""

from __future__ import annotations

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression, LogisticRegression

from ..common import location_and_scale, showing_progress, to_csv, to_plain, write_atomically
from ..estimators import CRLR, DWR, coefficient_table, number, probabilities
from ..evaluation import evaluate
from ..io import TableModel, dumps
from ..metrics import effective_sample_size
from ..reporting import render, without_weights
from ..tuning import CRLRCV, DWRCV
from ..weighting import SRDO, Reweighted
from . import _shared
from ._shared import Arguments, Parser
from ._solvers import output_to_stderr, solver
from ._training import Training, add_column_flags, prepare

NOT_CERTIFIED = 3
#: Seconds before a fit shows its progress, by whether that goes to a terminal.
_PATIENCE = {True: 1.0, False: 15.0}
_BOUNDS = [f"lambda{k}" for k in range(1, 6)]


def bound(text: str) -> float | str:
    return "auto" if text == "auto" else float(text)


def configure(parser: Parser) -> None:
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        metavar="FILE",
        help="delimited text, xlsx or Parquet; several are stacked",
    )
    add_column_flags(parser)
    add(
        "--method",
        choices=["dwr", "crlr", "srdo"],
        help="default: crlr for a target of text or of two values, or else dwr",
    )
    for name in _BOUNDS:
        add(f"--{name}", type=bound, metavar="BOUND", help="as numbered in the method's paper")
    add("--scheme", choices=["joint", "two_stage"])
    add("--solver", metavar="NAME", help="a name, or MODULE:NAME for one of your own")
    add("--keep-class-share", action="store_true", default=None, help="for crlr")
    add("--tune", action="store_true", help="choose the bounds, or no weights, by validation")
    _shared.add_environment_flags(parser)
    add(
        "--train-env",
        nargs="+",
        default=[],
        metavar="NAME",
        help="fit to these environments, and test on the others",
    )
    add("--json", action="store_true", help="print one JSON object")
    add("--out", metavar="FILE", help="save the model, as JSON")
    add("--weights", metavar="FILE", help="save each input row's weight, as CSV")
    add("--report", metavar="FILE", help="save a report, as HTML")
    _shared.add_table_flags(parser)


def run(arguments: Arguments, notes: list[str]) -> int:
    _shared.check_outputs(arguments.files, [arguments.out, arguments.weights, arguments.report])
    data = prepare(_shared.open_table(arguments, notes), arguments, notes)
    X, y = data.X[data.train], data.y[data.train]
    method, model = _model(arguments, data)
    groups = None if data.environment is None else data.environment[data.train]
    with output_to_stderr(), showing_progress(delay=_PATIENCE[sys.stderr.isatty()]):
        if arguments.tune and groups is not None and len(set(groups)) > 1:
            model.fit(X, y, groups)
        else:
            model.fit(X, y)
    if data.classes not in ([], ["0", "1"]):
        coded = ", ".join(f"{index} = {label}" for index, label in enumerate(data.classes))
        notes.append(
            f"Classes: {coded}." + " Coefficients are for class 1." * (len(data.classes) == 2)
        )
    test, scores = _test_rows(data, notes), {}
    if test is not None:
        scores = {
            method: evaluate(model, *test),
            "unweighted": evaluate(without_weights(model, X, y), *test),
        }
    details = _details(method, model, data, notes)
    details["evaluation"] = {name: _shared.describe(score) for name, score in scores.items()}

    outputs = {}
    if arguments.out:
        outputs[arguments.out] = dumps(_table_model(model, data, arguments, details))
    if arguments.weights:
        outputs[arguments.weights] = to_csv(_weights(model, data))
    if arguments.report:
        title = f"{method.upper()} model of {data.target}"
        outputs[arguments.report] = render(model, X, y, test, title, notes)
    write_atomically(outputs)

    if arguments.json:
        _shared.print_json(details)
    else:
        _print(model, data, scores)
    certificates = [] if method == "srdo" else _per_problem(model, "certificate_")
    return 0 if all(certificate.converged for certificate in certificates) else NOT_CERTIFIED


def _model(arguments: Arguments, data: Training) -> tuple[str, Any]:
    names = [*_BOUNDS, "scheme", "solver", "keep_class_share"]
    given = {name: value for name in names if (value := getattr(arguments, name)) is not None}
    given |= {"solver": solver(arguments.solver)} if arguments.solver else {}
    method = arguments.method or ("crlr" if data.classes else "dwr")
    if method == "srdo":
        if arguments.tune:
            raise ValueError("--tune does not apply to --method srdo.")
        final = _Logistic(max_iter=1000) if data.classes else LinearRegression()
        model = Reweighted(SRDO(columns=_numeric(data), random_state=0), final)
    else:
        kinds = {"dwr": (DWR, DWRCV), "crlr": (CRLR, CRLRCV)}[method]
        options = {"standardize": arguments.standardize, "balance_mask": data.encoder.balance_mask}
        model = kinds[arguments.tune](**options)
    if refused := [name for name in given if name not in model.get_params()]:
        how = f"{method}{' with --tune' if arguments.tune else ''}"
        raise ValueError(f"--{refused[0].replace('_', '-')} does not apply to {how}.")
    return method, model.set_params(**given)


def _numeric(data: Training) -> list[str]:
    """The columns that SRDO may resample alone. One category's indicators must stay together."""
    names = [column.names[0] for column in data.encoder.columns if len(column.names) == 1]
    if not names:
        raise ValueError("--method srdo needs a numeric or two-valued feature.")
    return names


def _test_rows(data: Training, notes: list[str]) -> tuple[Any, Any, Any] | None:
    if data.environment is None:
        return None
    rows = ~data.train
    if not rows.any():
        notes.append("Errors are on the training rows; hold environments out with --train-env.")
        rows = data.train
    return data.X[rows], data.y[rows], data.environment[rows]


def _per_problem(model: Any, attribute: str) -> list[Any]:
    value = getattr(model, attribute)
    return value if isinstance(value, list) else [value]


def _details(method: str, model: Any, data: Training, notes: list[str]) -> dict[str, Any]:
    def each(values: Any) -> Any:
        """One value, or with several classes one for each."""
        return dict(zip(data.classes, values)) if len(data.classes) > 2 else values[0]

    sizes = [effective_sample_size(W) for W in np.atleast_2d(model.weights_)]
    details = {
        "method": method,
        "target": data.target,
        "classes": data.classes,
        "n_rows": int(data.train.sum()),
        "coefficients": each(
            [dict(zip(data.X.columns, row)) for row in np.atleast_2d(model.coef_)]
        ),
        "intercept": each(np.atleast_1d(model.intercept_)),
        **dict.fromkeys(["bounds", "duals", "certificate", "objective", "solver"]),
        "effective_sample_size": each(sizes) if len(sizes) > 1 else sizes[0],
        "choice": getattr(model, "choice_", None),
        "warnings": getattr(model, "weighter_", model).warnings_,
        "notes": notes,
    }
    if method != "srdo":
        details |= {
            name: each(_per_problem(model, f"{name}_")) for name in ("bounds", "duals", "objective")
        }
        details["certificate"] = each(
            [certificate.to_dict() for certificate in _per_problem(model, "certificate_")]
        )
        details["solver"] = model.solver_
    return details


def _table_model(
    model: Any, data: Training, arguments: Arguments, details: dict[str, Any]
) -> TableModel:
    return TableModel(
        data.target,
        np.atleast_2d(model.coef_),
        np.atleast_1d(model.intercept_),
        data.classes,
        to_plain(details),
        data.encoder,
        arguments.threshold,
        arguments.missing,
        arguments.na,
        [name for name in data.table.cells.columns if name != "file"],
    )


def _weights(model: Any, data: Training) -> pd.DataFrame:
    weights, rows = np.atleast_2d(model.weights_), data.usable.copy()
    rows[data.usable] = data.train
    names = ["weight"] if len(weights) == 1 else [f"weight_{label}" for label in data.classes]
    return _shared.by_input_row(data.table, rows, dict(zip(names, weights)))


def _print(model: Any, data: Training, scores: dict[str, Any]) -> None:
    if isinstance(model, Reweighted):
        table = coefficient_table(model, data.X.columns)
        table.columns = data.classes if table.shape[1] > 1 else ["coefficient"]
        print(f"SRDO\n\n{table.to_string(float_format=number)}\n")
        print(f"Effective sample size (ESS): {effective_sample_size(model.weights_):,.0f} rows.")
    else:
        print(replace(model.summary(), warnings=[]))  # they follow, on standard error
    for name, score in scores.items():
        print(f"\n{name}:\n{score}")


class _Logistic(LogisticRegression):
    """Logistic regression on z-scores, with coefficients in X's own units."""

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> _Logistic:
        location, scale = location_and_scale(np.asarray(X, dtype=float))
        super().fit((X - location) / scale, y, sample_weight)
        self.coef_ /= scale
        self.intercept_ -= self.coef_ @ location
        return self

    def predict_proba(self, X: Any) -> Any:
        return probabilities(self.decision_function(X))  # as a saved model will give them
