"""Score a saved model in each environment of a table."""

from __future__ import annotations

import pandas as pd

from ..evaluation import evaluate
from ..tables import Encoded, environments, usable_rows
from . import _shared
from ._shared import Arguments


def run(arguments: Arguments, notes: list[str]) -> int:
    reader = _shared.open_model(arguments.model)
    model = reader.model
    if not (target := arguments.target or model.target):
        raise ValueError("This model was saved from Python, so name its target with --target.")
    table = _shared.open_table(arguments, notes, reader)
    features, y = reader.features(table), reader.truth(table, target, notes)
    spelling = reader.encoder.spelling
    environment = environments(table, arguments.env, arguments.env_width, spelling, notes)
    if environment is None:
        environment = pd.Series("all", table.cells.index)
    policy = arguments.missing or reader.missing
    rows = usable_rows(features, [y, environment], policy, notes)
    X, unseen = reader.encoder.transform(features[rows])
    notes += unseen
    result = evaluate(Encoded(model), X, y[rows], environment[rows])
    if arguments.json:
        _shared.print_json(result.to_dict())
    else:
        print(result)
    return 0
