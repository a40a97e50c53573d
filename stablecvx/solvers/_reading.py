"""Read back the files that `export_step` writes."""

from __future__ import annotations

import io
import zipfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from .._common import Location
from .._engine import ConeProgram
from ._formats import NPZ_VERSION, reversed_exponentials


def read_step(path: Location) -> ConeProgram:
    """The step in a file from `export_step`, `export_qps` or ``stablecvx export``.

    It reads the part of CBF and of MPS that those write, and is no general reader of either.

    Parameters
    ----------
    path : path
        Its suffix gives the format: ``.npz``, ``.cbf`` or ``.mps``.
    """
    if (suffix := Path(path).suffix.lower()) not in _READERS:
        raise ValueError(f"Cannot tell the format of {path}; it must end in {', '.join(_READERS)}.")
    content = Path(path).read_bytes()
    try:
        step = _READERS[suffix](content)
        rows = step.zero + step.nonneg + sum(step.soc) + 3 * step.exp
        if step.A.shape != (rows, len(step.q)) or len(step.b) != rows:
            raise ValueError("its sizes disagree")
    except KeyError as error:
        raise ValueError(
            f"{path} is not a step that stablecvx can read: it lacks {error}."
        ) from None
    except (ValueError, IndexError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a step that stablecvx can read: {error}") from None
    return step


def _npz(content: bytes) -> ConeProgram:
    with np.lib.npyio.NpzFile(io.BytesIO(content)) as arrays:
        if (version := int(arrays["format_version"])) > NPZ_VERSION:
            raise ValueError(f"it has format version {version}, from a later release.")

        def matrix(name: str) -> Any:
            parts = (arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr"))
            found = sparse.csc_array(tuple(parts), shape=tuple(arrays[f"{name}_shape"]))
            found.check_format()
            return found

        cones: dict[str, Any] = {name: int(arrays[name]) for name in ("zero", "nonneg", "exp")}
        objective = matrix("P"), arrays["q"], float(arrays["constant"])
        cones["soc"] = tuple(arrays["soc"].tolist())
        return ConeProgram(*objective, matrix("A"), arrays["b"], **cones)


def _sections(content: bytes, comment: str, is_title: Callable[[str], bool]) -> dict[str, Any]:
    """The words of each line, under the title of its section."""
    sections: dict[str, list[list[str]]] = {"": (lines := [])}
    for line in content.decode("utf-8-sig").splitlines():
        if line.strip() and not line.startswith(comment):
            if is_title(line):
                lines = sections.setdefault(line.split()[0], [])
            else:
                lines.append(line.split())
    return sections


def _matrix(entries: list[Any], shape: tuple[int, int]) -> sparse.csc_array:
    rows, columns, values = np.array(entries, dtype=float).reshape(-1, 3).T
    return sparse.csc_array((values, (rows.astype(int), columns.astype(int))), shape=shape)


def _cbf(content: bytes) -> ConeProgram:
    parts = _sections(content, "#", lambda line: line.strip().isalpha() and line.strip() != "MIN")
    known = {"", "VER", "OBJSENSE", "VAR", "CON", "OBJBCOORD", "OBJACOORD", "ACOORD", "BCOORD"}
    (size, _), *kinds = parts["VAR"]
    (rows, _), *cones = parts.get("CON", [[0, 0]])
    order = [["L=", "L+", "Q", "EXP"].index(name) for name, _ in cones]
    if parts.keys() - known or kinds != [["F", size]] or order != sorted(order):
        raise ValueError("it uses parts of the format that stablecvx does not write.")

    def counted(name: str) -> list[list[str]]:
        (count,), *entries = parts.get(name, [[0]])
        if len(entries) != int(count):
            raise ValueError(f"its {name} is cut short.")
        return entries

    def vector(name: str, length: int) -> Any:
        return _matrix([(at, 0, x) for at, x in counted(name)], (length, 1)).toarray().ravel()

    size, rows, totals = int(size), int(rows), Counter[str]()
    for name, length in cones:
        totals[name] += int(length)
    soc, exp = tuple(int(length) for name, length in cones if name == "Q"), totals["EXP"] // 3
    ours = reversed_exponentials(rows, exp)
    A, b = -_matrix(counted("ACOORD"), (rows, size))[ours], vector("BCOORD", rows)[ours]
    objective = (
        _matrix([], (size, size)),
        vector("OBJACOORD", size),
        float(parts["OBJBCOORD"][0][0]),
    )
    return ConeProgram(*objective, A, b, totals["L="], totals["L+"], soc, exp)


def _mps(content: bytes) -> ConeProgram:
    parts = _sections(content, "*", lambda line: not line[0].isspace())
    # The objective is the first row, and the equalities come next.
    kinds, rows = [kind for kind, _ in parts["ROWS"]], _places(x[1] for x in parts["ROWS"])
    columns, zero = _places(x[0] for x in parts["COLUMNS"]), kinds.count("E")
    is_ours = kinds == ["N", *"E" * zero, *"L" * (len(rows) - zero - 1)]
    is_free = [bound[0] for bound in parts["BOUNDS"]] == ["FR"] * len(columns)
    if not (is_ours and is_free and "ENDATA" in parts and "RANGES" not in parts):
        raise ValueError("it is cut short, or uses parts of the format that stablecvx does not.")
    size = len(columns)
    A = _matrix([(rows[i], columns[j], x) for j, i, x in parts["COLUMNS"]], (len(rows), size))
    b = _matrix([(rows[i], 0, x) for _, i, x in parts["RHS"]], (len(rows), 1)).toarray().ravel()
    entries = [(columns[i], columns[j], x) for i, j, x in parts.get("QUADOBJ", [])]
    P = _matrix([*entries, *((j, i, x) for i, j, x in entries if i != j)], (size, size))
    return ConeProgram(P, A[:1].toarray()[0], 0.0 - b[0], A[1:], b[1:], zero, len(b) - zero - 1)


def _places(names: Any) -> dict[str, int]:
    return {name: place for place, name in enumerate(dict.fromkeys(names))}


_READERS = {".npz": _npz, ".cbf": _cbf, ".mps": _mps, ".qps": _mps}
