"""Write files whole or not at all, and keep text from becoming a formula."""

from __future__ import annotations

import math
import os
import shutil
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ._signals import exiting_cleanly

Location = str | os.PathLike[str]


def check_writable(path: Location) -> Path:
    if not os.fspath(path):
        raise ValueError("Cannot write to an empty path; give a file's name.")
    target = Path(path).resolve()
    if target.is_dir():
        raise ValueError(f"Cannot write {path}: it is a folder.")
    if _is_stream(path):
        return target
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: its folder does not exist.")
    for place, what in ((target, "it"), (target.parent, "its folder")):
        if place.exists() and not (os.access(place, os.W_OK) and place.stat().st_mode & 0o222):
            raise ValueError(f"Cannot write {path}: {what} is read-only.")
    return target


def _is_stream(path: Location) -> bool:
    """Whether it is a pipe or a device."""
    return Path(path).exists() and not Path(path).is_file()


@exiting_cleanly()
def write_atomically(contents: Mapping[Any, str | bytes]) -> None:
    """Write every file beside its target first. If one cannot then be replaced, none stays so."""
    data = {path: x.encode("utf-8") if isinstance(x, str) else x for path, x in contents.items()}
    targets = {path: check_writable(path) for path in data}
    files = [path for path in data if not _is_stream(path)]
    new, old = ({x: targets[x].with_name(f".{uuid.uuid4().hex}.tmp") for x in files} for _ in "ab")
    replacing = []
    try:
        for path in files:
            with open(new[path], "xb") as file:
                file.write(data[path])
                file.flush()
                os.fsync(file.fileno())
            if targets[path].exists():
                shutil.copymode(targets[path], new[path])
                if len(data) > 1:
                    shutil.copy2(targets[path], old[path])
        for path in files:
            replacing += [path] * (len(data) > 1)  # noted first, as a signal can come at any point
            os.replace(new[path], targets[path])
        for path in data.keys() - files:
            Path(path).write_bytes(data[path])
    except BaseException as error:
        for done in (each for each in replacing if not new[each].exists()):
            os.replace(old[done], targets[done]) if old[done].exists() else targets[done].unlink()
        if isinstance(error, OSError):  # its own message names the temporary file
            raise type(error)(f"Cannot write {path}: {error.strerror or error}.") from error
        raise
    finally:
        for temporary in (*new.values(), *old.values()):
            temporary.unlink(missing_ok=True)


def as_text(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would evaluate, or that starts with one."""
    if not isinstance(value, str) or not (
        value.lstrip().startswith(("=", "+", "-", "@")) or value.startswith(("\t", "\r", "'"))
    ):
        return value
    try:
        return value if math.isfinite(float(value)) else f"'{value}"
    except ValueError:
        return f"'{value}"


def to_csv(table: pd.DataFrame, header: bool = True) -> str:
    safe = table.rename(columns=as_text)
    for column in safe:
        if not pd.api.types.is_numeric_dtype(safe[column]):
            safe[column] = safe[column].map(as_text)
    return safe.to_csv(index=False, header=header, lineterminator="\r\n")


def to_plain(value: Any) -> Any:
    """Data that strict JSON can hold: infinities and NaN become the strings "inf" and "nan"."""
    if isinstance(value, Mapping):
        return {str(key): to_plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return to_plain(value.tolist())
    if isinstance(value, list | tuple):
        return [to_plain(item) for item in value]
    return repr(value) if isinstance(value, float) and not math.isfinite(value) else value
