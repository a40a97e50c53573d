"""Model files: versioned JSON, which holds data only."""

from __future__ import annotations

import hashlib
import json
import warnings
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from ..alternation import Certificate, ConstraintCheck
from ..common import Location, __version__, write_atomically
from ..deep import DGBR, DeepCertificate
from ..estimators import CRLR, DWR, PenalizedCRLR, PenalizedDWR
from ..programs import Network
from ..tuning import CRLRCV, DWRCV
from ._cells import read_bytes
from ._encoding import Column, Encoder
from ._table_model import TableModel

FORMAT, VERSION = "stablecvx-model", 2
#: Version 2 adds DGBR, some constructor arguments and a certificate's ``gap``. Their defaults are
#: what a version 1 file means, so it is read in the same way.
_READABLE = (1, 2)
#: Arguments that are code, and what a warning calls them.
_CODE = {"constraints": "constraints function", "program": "program class"}

_ESTIMATORS = {
    kind.__name__: kind for kind in (DWR, CRLR, PenalizedDWR, PenalizedCRLR, DWRCV, CRLRCV, DGBR)
}
_RECORDS = {
    kind.__name__: kind
    for kind in (Certificate, DeepCertificate, ConstraintCheck, Column, Encoder, TableModel)
}


def save(model: Any, path: Location) -> None:
    """Write a fitted DWR or CRLR of any form, a DGBR or a `TableModel`, for `load` to restore.

    A ``constraints`` function, a ``program`` or a solver object is code, so it is left out, with a
    warning.
    """
    write_atomically({path: dumps(model)})


def dumps(model: Any) -> str:
    if type(model) is not TableModel:
        if type(model) not in _ESTIMATORS.values():
            raise ValueError(
                f"Cannot save a {type(model).__name__}, only {', '.join(_ESTIMATORS)}."
            )
        check_is_fitted(model, "certificate_")
    body = _pack(model)
    header = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    return json.dumps({**header, "sha256": _digest(body), "model": body}, allow_nan=False) + "\n"


def load(path: Location) -> Any:
    """Read a model file. Nothing in it is run, and its predictions are exactly those saved."""
    data = read_bytes(Path(path))
    try:
        document = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise ValueError(
            f"{path} is damaged or is not a model file: it is not JSON ({error})."
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{path} is not a stablecvx model file.")
    version = document.get("version")
    if type(version) is int and version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, from a later stablecvx; this one reads up to "
            f"version {VERSION}. Upgrade stablecvx."
        )
    try:
        if version not in _READABLE or document["sha256"] != _digest(document["model"]):
            raise ValueError("its contents do not match its checksum or version")
        return _unpack(document["model"])
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}.") from None


def _digest(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def _pack(value: Any) -> Any:
    """JSON's own values stand for themselves. Every object is one tag and its contents."""
    name = type(value).__name__
    if type(value) in _ESTIMATORS.values():
        parameters = value.get_params(deep=False)
        for argument, what in _CODE.items():
            if parameters.get(argument) is not None:
                warnings.warn(f"The {what} is not saved; set it again to refit.", stacklevel=4)
                parameters[argument] = None
        for argument, default in ("solver", "auto"), ("beta_solver", None):
            if not isinstance(parameters.get(argument), str | None):
                warnings.warn(f"The {argument} is not saved; set it again to refit.", stacklevel=4)
                parameters |= {argument: default} | dict.fromkeys(
                    {"solver_options"} & {*parameters}
                )
        if not isinstance(parameters["random_state"], int | np.integer):
            parameters["random_state"] = None
        fitted = {key: item for key, item in vars(value).items() if key.endswith("_")}
        return {"type": name, "parameters": _pack(parameters), "fitted": _pack(fitted)}
    if type(value) in _RECORDS.values():
        return {"type": name, "fields": _pack({k.lstrip("_"): v for k, v in vars(value).items()})}
    if isinstance(value, pd.DataFrame):
        index = _pack([value.index.name, value.index.tolist()])
        columns = _pack([[key, column.tolist()] for key, column in value.items()])
        return {"type": "table", "index": index, "columns": columns}
    if isinstance(value, np.ndarray):
        return {"type": "array", "dtype": value.dtype.str, "values": _pack(value.tolist())}
    if isinstance(value, dict):
        return {"type": "dict", "items": [[key, _pack(item)] for key, item in value.items()]}
    if isinstance(value, Network):
        return {"type": "network", "values": _pack(list(value))}
    if isinstance(value, tuple):
        return {"type": "tuple", "values": _pack(list(value))}
    if isinstance(value, list):
        return [_pack(item) for item in value]
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"type": "float", "value": repr(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise ValueError(f"Cannot save a {name} in a model file.")


def _unpack(value: Any) -> Any:
    if isinstance(value, list):
        return [_unpack(item) for item in value]
    if not isinstance(value, dict):
        return value
    match kind := value["type"]:
        case "float":
            return float(value["value"])
        case "tuple":
            return tuple(_unpack(value["values"]))
        case "network":
            return Network(*_unpack(value["values"]))
        case "dict":
            return {key: _unpack(item) for key, item in value["items"]}
        case "array":
            return np.array(_unpack(value["values"]), dtype=value["dtype"])
        case "table":
            name, index = _unpack(value["index"])
            return pd.DataFrame(dict(_unpack(value["columns"])), pd.Index(index, name=name))
    if kind in _RECORDS:
        names = {field.name.lstrip("_"): field.name for field in fields(_RECORDS[kind])}
        return _RECORDS[kind](
            **{names[key]: item for key, item in _unpack(value["fields"]).items()}
        )
    model = _ESTIMATORS[kind](**_unpack(value["parameters"]))
    model.__dict__.update(
        {k: v for k, v in _unpack(value["fitted"]).items() if k.endswith("_") and k[0] != "_"}
    )
    return model
