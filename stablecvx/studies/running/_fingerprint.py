"""A digest that changes when an estimator's arguments or code do, and is the same in every run."""

from __future__ import annotations

import dis
import inspect
import sys
import sysconfig
from collections.abc import Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import joblib

#: Code in these folders is known by its file. Other code is the user's, and is followed.
_LIBRARIES = {
    *(Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib", "platlib")),
    Path(__file__).parents[2],
}
#: What Python, pickle and scikit-learn put in a class, which says nothing about its behaviour.
_BOOKKEEPING = (
    *("__dict__", "__weakref__", "__doc__", "__firstlineno__", "__slotnames__", "__annotations__"),
    *("__dataclass_fields__", "__dataclass_params__", "_abc_impl"),
)


def fingerprint(value: Any) -> str:
    return joblib.hash(repr(_Description().of(value)))


def _file(module: str | None) -> Path | None:
    name = getattr(sys.modules.get(module or ""), "__file__", None)
    return Path(name) if name else None


def _is_library(module: str | None) -> bool:
    file = _file(module)
    if file is None:
        return module in sys.builtin_module_names
    return any(file.is_relative_to(folder) for folder in _LIBRARIES)


def _module(name: str) -> list[Any]:
    """Its package's version and its file's content, whether or not it has been imported yet."""
    try:
        origin = getattr(find_spec(name), "origin", None) or ""
    except (ImportError, ValueError):  # it is missing, or is a notebook
        return [name]
    return [name, joblib.hash(Path(origin).read_bytes()) if origin.endswith(".py") else None]


class _Description:
    def __init__(self) -> None:
        self._open: list[int] = []

    def of(self, value: Any) -> Any:
        if value is None or isinstance(value, bool | int | float | str | bytes):
            return value
        if id(value) in self._open:
            return f"circle of {len(self._open) - self._open.index(id(value))}"
        self._open.append(id(value))
        described = self._parts(value)
        self._open.pop()
        return described

    def _parts(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return [(self.of(key), self.of(item)) for key, item in value.items()]
        if isinstance(value, list | tuple):
            return [self.of(item) for item in value]
        if isinstance(value, set | frozenset):
            return sorted(repr(self.of(item)) for item in value)
        if isinstance(value, partial):
            return self.of([value.func, value.args, value.keywords])
        if isinstance(value, MethodType):
            return self.of([value.__func__, value.__self__])
        if isinstance(value, property):
            return self.of(value.fget)
        if isinstance(value, CodeType):
            return self.of([value.co_code, value.co_consts, value.co_names])
        if isinstance(value, ModuleType):
            return _module(value.__name__)
        if isinstance(value, type | FunctionType):
            return self._code(value)
        if hasattr(value, "__wrapped__"):
            return self.of(value.__wrapped__)
        if hasattr(value, "get_params") and _is_library(type(value).__module__):
            return self.of([type(value), value.get_params(deep=False)])
        if not _is_library(type(value).__module__) and hasattr(value, "__dict__"):
            return self.of([type(value), vars(value)])
        try:
            return joblib.hash(value)
        except Exception:  # it cannot be pickled, as a lock or an open file cannot
            return self.of(type(value))

    def _code(self, value: Any) -> Any:
        if _is_library(value.__module__):
            package = sys.modules[value.__module__.partition(".")[0]]
            version = getattr(package, "__version__", None)
            return [value.__qualname__, _module(value.__module__), version]
        if isinstance(value, type):
            own = {name: item for name, item in vars(value).items() if name not in _BOOKKEEPING}
            return self.of([value.__qualname__, value.__bases__, own])
        steps = [step for code in _nested(value.__code__) for step in dis.get_instructions(code)]
        used = {step.argval for step in steps if step.opname == "LOAD_GLOBAL"}
        outside = {name: value.__globals__.get(name) for name in sorted(used)}
        imported = [_module(step.argval) for step in steps if step.opname == "IMPORT_NAME"]
        enclosed = inspect.getclosurevars(value).nonlocals
        defaults = value.__defaults__, value.__kwdefaults__
        return [*imported, self.of([value.__code__, defaults, enclosed, outside])]


def _nested(code: CodeType) -> list[CodeType]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [code, *(found for each in inner for found in _nested(each))]
