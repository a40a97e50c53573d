"""A `ConeProgram` as the content of a CBF, an MPS or an npz file."""

from __future__ import annotations

import io
from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from scipy import sparse

from .._common import Array
from .._engine import ConeProgram

#: Of the npz layout. CBF and MPS have their own standards.
NPZ_VERSION = 1

#: For each of the step's variables, by name, its entries' positions in x.
Columns = Mapping[str, Array]


def without_infinite_bounds(problem: ConeProgram) -> tuple[ConeProgram, Array]:
    """The same problem without the cones that a bound of infinity leaves open; and its rows."""
    sizes = problem.cone_sizes()
    cone_of = np.repeat(np.arange(len(sizes)), sizes)
    is_kept = np.bincount(cone_of, problem.b == np.inf, len(sizes)) == 0
    is_kept[: problem.zero] = True
    ends = np.cumsum([problem.zero, problem.nonneg, len(problem.soc)])
    _, nonneg, soc, exp = np.split(is_kept, ends)
    rows = np.flatnonzero(is_kept[cone_of])
    cones: dict[str, Any] = {"nonneg": int(nonneg.sum()), "exp": int(exp.sum())}
    cones["soc"] = tuple(compress(problem.soc, soc))
    return replace(problem, A=problem.A[rows], b=problem.b[rows], **cones), rows


def reversed_exponentials(rows: int, count: int) -> Array:
    """The order of the rows in CBF, whose exponential cone is ours backwards; and the way back."""
    order, first = np.arange(rows), rows - 3 * count
    order[first:] = order[first:].reshape(-1, 3)[:, ::-1].ravel()
    return order


def cbf(problem: ConeProgram, columns: Columns, notes: list[str]) -> str:
    """Conic Benchmark Format, version 3. Its rows are ``Ax + b``, and its objective is linear."""
    assert not problem.P.nnz
    sizes = [("L=", problem.zero), ("L+", problem.nonneg), *(("Q", size) for size in problem.soc)]
    cones = [f"{name} {size}" for name, size in [*sizes, *[("EXP", 3)] * problem.exp] if size]
    order = reversed_exponentials(len(problem.b), problem.exp)
    A, b, size = _entries(-problem.A.tocsr()[order]), problem.b[order], len(problem.q)
    counted = {
        "OBJACOORD": [f"{j} {_number(problem.q[j])}" for j in np.flatnonzero(problem.q)],
        "ACOORD": [f"{i} {j} {_number(value)}" for i, j, value in A],
        "BCOORD": [f"{i} {_number(b[i])}" for i in np.flatnonzero(b)],
    }
    blocks: list[Any] = [
        [f"# {line}" for line in (*notes, *_places(columns))],
        *(["VER", "3"], ["OBJSENSE", "MIN"], ["VAR", f"{size} 1", f"F {size}"]),
        ["CON", f"{len(b)} {len(cones)}", *cones] if cones else [],
        ["OBJBCOORD", _number(problem.constant)],
        *([name, str(len(lines)), *lines] for name, lines in counted.items() if lines),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def mps(problem: ConeProgram, columns: Columns, notes: list[str]) -> str:
    """Free MPS, with QUADOBJ. The objective's right-hand side is minus its constant."""
    assert not problem.soc and not problem.exp
    A, size = problem.A.tocsc(), len(problem.q)
    lines = [*(f"* {line}" for line in (*notes, *_places(columns))), "NAME step", "ROWS", " N cost"]
    lines += [f" {'E' if i < problem.zero else 'L'} r{i}" for i in range(len(problem.b))]
    lines.append("COLUMNS")
    for j in range(size):
        stored = slice(A.indptr[j], A.indptr[j + 1])
        lines.append(f"    x{j} cost {_number(problem.q[j])}")
        lines += [
            f"    x{j} r{i} {_number(a)}" for i, a in zip(A.indices[stored], A.data[stored]) if a
        ]
    lines += ["RHS", f"    rhs cost {_number(-problem.constant)}"]
    lines += [f"    rhs r{i} {_number(problem.b[i])}" for i in np.flatnonzero(problem.b)]
    lines += ["BOUNDS", *(f" FR bound x{j}" for j in range(size))]
    if quadratic := _entries(sparse.triu(problem.P).tocsr()):
        lines += ["QUADOBJ", *(f"    x{i} x{j} {_number(value)}" for i, j, value in quadratic)]
    return "\n".join([*lines, "ENDATA", ""])


def npz(problem: ConeProgram, columns: Columns, notes: list[str]) -> bytes:
    """The attributes by name. A matrix is the three arrays of its compressed columns."""
    arrays: dict[str, Any] = {"format_version": NPZ_VERSION, "notes": " ".join(notes)}
    for name, value in vars(problem).items():
        if sparse.issparse(value):
            parts = ("data", "indices", "indptr", "shape")
            arrays |= {f"{name}_{part}": getattr(value, part) for part in parts}
        else:
            arrays[name] = np.array(value, dtype=int) if name == "soc" else value
    arrays |= {f"columns_{name}": where for name, where in columns.items()}
    np.savez_compressed(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def _entries(matrix: Any) -> list[tuple[int, int, float]]:
    entries = matrix.tocoo()
    return [entry for entry in zip(entries.row, entries.col, entries.data) if entry[2]]


def _number(value: float) -> str:
    return repr(float(value) + 0.0)


def _places(columns: Columns) -> list[str]:
    return [
        f"{ascii(name)[1:-1][:80]} is x{where.min()} to x{where.max()}."
        for name, where in columns.items()
    ]
