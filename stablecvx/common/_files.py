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

Location = str | os.PathLike[str]


def check_writable(path: Location) -> Path:
    target = Path(path).resolve()
    if target.is_dir():
        raise ValueError(f"Cannot write {path}: it is a folder.")
    if not target.parent.is_dir():
        raise ValueError(f"Cannot write {path}: its folder does not exist.")
    return target


def write_atomically(contents: Mapping[Any, str | bytes]) -> None:
    """Write every file beside its target first, so that a failure replaces none of them."""
    staged: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            target = check_writable(path)
            data = content.encode("utf-8") if isinstance(content, str) else content
            if Path(path).exists() and not Path(path).is_file():  # a pipe or a device
                Path(path).write_bytes(data)
                continue
            staged[target] = target.with_name(f".{uuid.uuid4().hex}.tmp")
            with open(staged[target], "xb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, staged[target])
        for target, temporary in staged.items():
            os.replace(temporary, target)
    finally:
        for temporary in staged.values():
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
