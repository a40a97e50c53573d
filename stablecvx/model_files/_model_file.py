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

from .._common import Location, write_atomically
from .._engine import Certificate, ConstraintCheck
from ..about import __version__
from ..deep import DGBR, DeepCertificate
from ..estimators import CRLR, DWR, PenalizedCRLR, PenalizedDWR, links_of
from ..programs import Network
from ..tables import Column, Encoder, TableModel, read_bytes
from ..tuning import CRLRCV, DWRCV
from ..weighting import SRDO, Decorrelator, GlobalBalancer, Reweighted
from ._linear_models import check_linear, is_linear_model, restored, state_of

FORMAT, VERSION = "stablecvx-model", 5
#: Later versions add kinds of model, arguments and fields. Their defaults are what an earlier file
#: means, so all are read in the same way.
_READABLE = (1, 2, 3, 4, 5)
#: No fitted estimator has None for one of these.
_NEVER_NONE = (
    *("coef_", "intercept_", "weights_", "classes_", "n_features_in_", "feature_names_in_"),
    *("certificate_", "bounds_", "duals_", "best_estimator_", "estimator_", "network_"),
)
#: Arguments that are code, and what a warning calls them.
_CODE = {"constraints": "constraints function", "program": "program class"}
#: Arguments that are saved only if they are names, and their defaults.
_NAMES = {"solver": "auto", "beta_solver": None, "scoring": "average", "classifier": "quadratic"}
_NOT_DATA = ("classifiers_", "first_fit_")  # SRDO's

_ESTIMATORS = {
    kind.__name__: kind for kind in (DWR, CRLR, PenalizedDWR, PenalizedCRLR, DWRCV, CRLRCV, DGBR)
}
_WEIGHTERS = {kind.__name__: kind for kind in (SRDO, Decorrelator, GlobalBalancer)}
_RECORDS = {
    kind.__name__: kind
    for kind in (Certificate, DeepCertificate, ConstraintCheck, Column, Encoder, TableModel)
}


def save(model: Any, path: Location) -> None:
    """Write a fitted model to a file, for `load` to restore.

    Code is left out, with a warning: a ``constraints`` function, a ``program``, a solver object,
    or a weighter of your own. SRDO's weights are saved, but its classifiers are not. A model
    whose program has its own ``inverse_link`` is refused, since it could not predict without that.

    Parameters
    ----------
    model : DWR or CRLR of any form, DGBR, TableModel, or Reweighted around a linear model
        The linear model is a regressor from ``sklearn.linear_model``, or logistic regression.
    path : str or path
        The file to write. It is replaced whole, or not at all.
    """
    write_atomically({path: dumps(model)})


def dumps(model: Any) -> str:
    if type(model) is Reweighted:
        check_linear(model)
    elif type(model) is not TableModel:
        if type(model) not in _ESTIMATORS.values():
            raise ValueError(
                f"Cannot save a {type(model).__name__}, only {', '.join(_ESTIMATORS)}, "
                "Reweighted and TableModel."
            )
        check_is_fitted(model, "certificate_")
    if any(links_of(model.estimator if type(model) is TableModel else model)):
        raise ValueError(
            "Cannot save a model whose program has its own inverse_link. A model file holds no "
            "code, so the loaded model would predict otherwise. Use pickle."
        )
    body = _pack(model)
    header = {"format": FORMAT, "version": VERSION, "written_by": __version__}
    return json.dumps({**header, "sha256": _digest(body), "model": body}, allow_nan=False) + "\n"


def load(path: Location) -> Any:
    """Read the model file at ``path``. Nothing in it is run, and it predicts exactly as before."""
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
        model = _unpack(document["model"])
        if not hasattr(model, "predict"):
            raise ValueError("it holds no model")
        return model
    except (KeyError, TypeError, ValueError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}.") from None


def _digest(body: Any) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True).encode()).hexdigest()


def _parameters(model: Any) -> dict[str, Any]:
    """Its arguments, with a default in place of each that is code."""
    given = model.get_params(deep=False)
    left_out: dict[str, dict[str, Any]] = {}
    for argument, what in _CODE.items():
        if given.get(argument) is not None:
            left_out[what] = {argument: None}
    for argument, default in _NAMES.items():
        if not isinstance(given.get(argument), str | None):
            left_out[argument] = {argument: default} | dict.fromkeys({"solver_options"} & {*given})
    if "weighter" in given and type(given["weighter"]) not in _WEIGHTERS.values():
        left_out["weighter"] = {"weighter": None}
    if not isinstance(given.get("cv"), int | None):
        left_out["cv"] = {"cv": None}
    if not isinstance(given.get("random_state"), int | np.integer | None):
        given["random_state"] = None
    for what, defaults in left_out.items():
        warnings.warn(f"The {what} is not saved; set it again to refit.", stacklevel=5)
        given |= defaults
    return given


def _pack(value: Any) -> Any:
    """JSON's own values stand for themselves. Every object is one tag and its contents."""
    name = type(value).__name__
    if type(value) in (*_ESTIMATORS.values(), *_WEIGHTERS.values(), Reweighted):
        fitted = {
            key: item
            for key, item in vars(value).items()
            if key.endswith("_") and key not in _NOT_DATA
        }
        if type(fitted.get("weighter_")) not in _WEIGHTERS.values():
            fitted.pop("weighter_", None)
        return {"type": name, "parameters": _pack(_parameters(value)), "fitted": _pack(fitted)}
    if is_linear_model(value):
        return {"type": "linear model", "name": name, "state": _pack(state_of(value))}
    if type(value) in _RECORDS.values():
        saved = (field.name for field in fields(value) if field.metadata.get("saved", True))
        return {"type": name, "fields": _pack({k.lstrip("_"): getattr(value, k) for k in saved})}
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
            values = _unpack(value["values"])
            if np.dtype(value["dtype"]).kind == "f" and None in np.array(values, object).flat:
                raise ValueError("an array of numbers has a null")
            return np.array(values, dtype=value["dtype"])
        case "table":
            name, index = _unpack(value["index"])
            return pd.DataFrame(dict(_unpack(value["columns"])), pd.Index(index, name=name))
        case "linear model":
            return _whole(restored(value["name"], *_unpack(value["state"])))
    if kind in _RECORDS:
        known = {field.name.lstrip("_"): field for field in fields(_RECORDS[kind])}
        given = _unpack(value["fields"])
        for key in (key for key, item in given.items() if item is None):
            if "None" not in str(known[key].type):
                raise ValueError(f"its {key} is null")
        return _RECORDS[kind](**{known[key].name: item for key, item in given.items()})
    model = {**_ESTIMATORS, **_WEIGHTERS, "Reweighted": Reweighted}[kind](
        **_unpack(value["parameters"])
    )
    model.__dict__.update(
        {k: v for k, v in _unpack(value["fitted"]).items() if k.endswith("_") and k[0] != "_"}
    )
    return _whole(model)


def _whole(model: Any) -> Any:
    if null := [name for name in _NEVER_NONE if vars(model).get(name, "") is None]:
        raise ValueError(f"its {null[0]} is null")
    return model
