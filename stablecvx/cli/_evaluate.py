"""Score a saved model in each environment of a table."""

from __future__ import annotations

import pandas as pd

from ..evaluation import evaluate
from ..io import Encoded
from . import _shared
from ._shared import Arguments, Parser


def configure(parser: Parser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from fit --out")
    parser.add_argument("files", nargs="+", metavar="FILE")
    parser.add_argument("--target", metavar="COLUMN", help="default: the model's own")
    _shared.add_environment_flags(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    _shared.add_table_flags(parser)


def run(arguments: Arguments, notes: list[str]) -> int:
    reader = _shared.open_model(arguments.model)
    model = reader.model
    if not (target := arguments.target or model.target):
        raise ValueError("This model was saved from Python, so name its target with --target.")
    table = _shared.open_table(arguments, notes, reader)
    features, y = reader.features(table), reader.truth(table, target)
    environment = _shared.environments(table, arguments)
    if environment is None:
        environment = pd.Series("all", table.cells.index)
    policy = arguments.missing or reader.missing
    rows = _shared.usable_rows(features, [y, environment], policy, notes)
    X, unseen = reader.encoder.transform(features[rows])
    notes += unseen
    result = evaluate(Encoded(model), X, y[rows], environment[rows])
    if arguments.json:
        _shared.print_json(_shared.describe(result))
    else:
        print(result)
    return 0
