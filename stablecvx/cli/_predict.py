"""Predict for each row of a table."""

from __future__ import annotations

import sys
from typing import Any

from .._common import write_atomically
from ..tables import Encoded, usable_rows
from . import _shared
from ._shared import Arguments


def run(arguments: Arguments, notes: list[str]) -> int:
    _shared.check_outputs([arguments.model, *arguments.files], [arguments.out])
    reader = _shared.open_model(arguments.model)
    model = reader.model
    table = _shared.open_table(arguments, notes, reader)
    features = reader.features(table)
    rows = usable_rows(features, [], arguments.missing or reader.missing, notes)
    X, unseen = reader.encoder.transform(features[rows])
    notes += unseen
    predictor = Encoded(model)
    columns: dict[str, Any] = {"prediction": predictor.predict(X)}
    if model.classes:
        names = [f"probability_{label}" for label in model.classes]
        columns |= dict(zip(names, predictor.predict_proba(X).T))
    text = _shared.by_input_row(table.spread(rows, columns))
    if arguments.out:
        write_atomically({arguments.out: text})
    else:
        sys.stdout.write(text.replace("\r\n", "\n"))
    return 0
