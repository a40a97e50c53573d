"""A folder of exported steps with its index, for solvers outside Python."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from ..._common import Location, to_csv, warn, write_atomically
from ...about import FORMATS, KINDS
from ...errors import UnsupportedError
from ...solvers import step_file
from ._instances import Instance, instances_of
from ._trial import optimum_of

INDEX, INDEX_VERSION = "index.csv", 1
_NEEDED = ("format_version", "file", "problem", "n", "p", "seed", "kind", "optimum")


def export_steps(
    instances: Sequence[Instance],
    out: Location,
    format: str = "npz",
    kinds: Sequence[str] = KINDS[:2],
) -> pd.DataFrame:
    """Write the frozen steps of some instances to a folder, with ``index.csv``.

    A step that the format cannot hold is left out, with a warning. Returns the index, which has
    each step's file, instance, sizes and optimum.

    Parameters
    ----------
    instances
        Such as those of `solver_problems`.
    out : path
        The folder, which is made if need be.
    format : {"npz", "cbf", "mps"}
        As in `stablecvx.solvers.export_step`.
    kinds
        ``"beta_step"``, ``"weight_step"`` or both.
    """
    if format not in FORMATS or not set(kinds) <= set(KINDS[:2]):
        raise ValueError(f"The formats are {', '.join(FORMATS)}, and the kinds {KINDS[:2]}.")
    if Path(out).is_file():
        raise ValueError(f"Cannot write the steps to {out}: it is a file, and not a folder.")
    files, rows, left_out = {}, [], []
    for instance in instances:
        step = instance.stepper()
        labels = {name: getattr(instance, name) for name in ("problem", "n", "p", "seed")}
        stem = re.sub(r"[^\w-]", "_", "{problem}-{n}x{p}-{seed}".format(**labels), flags=re.ASCII)
        for kind in (each for each in kinds if instance.p or each == "weight_step"):
            name = f"{stem}-{kind.removesuffix('_step')}.{format}"
            if name in files:
                raise ValueError(f"Two steps would be written to {name}; rename one's problem.")
            try:
                matrices, files[name] = step_file(step(kind), name)
            except UnsupportedError:
                left_out.append(name)
                continue
            sizes = {
                **{"variables": len(matrices.q), "rows": len(matrices.b)},
                "nonzeros": matrices.A.nnz + matrices.P.nnz,
                **{"soc_cones": len(matrices.soc), "exp_cones": matrices.exp},
            }
            optimum = optimum_of(step(kind))
            rows.append({"file": name, **labels, "kind": kind, **sizes, "optimum": optimum})
    if not rows:
        raise ValueError(f"The format {format} can hold none of these steps; use npz or cbf.")
    if left_out:
        count = f"{len(left_out)} of {len(left_out) + len(rows)} steps"
        warn(f"Left out {count}, whose cones {format} cannot hold.", UserWarning, 2)
    index = pd.DataFrame(rows).assign(format_version=INDEX_VERSION)
    Path(out).mkdir(parents=True, exist_ok=True)
    write_atomically({Path(out) / name: x for name, x in (files | {INDEX: to_csv(index)}).items()})
    return index


def read_index(folder: Location) -> pd.DataFrame:
    if not (path := Path(folder) / INDEX).is_file():
        raise ValueError(
            f"{folder} has no {INDEX}; give the folder that the steps were written to."
        )
    text = dict.fromkeys(["file", "problem", "kind"], str)
    index = pd.read_csv(path, dtype=text, keep_default_na=False)
    if missing := [name for name in _NEEDED if name not in index]:
        raise ValueError(f"{path} is not an index of steps: it has no column {missing[0]!r}.")
    if index.drop(columns=list(text)).select_dtypes(exclude="number").shape[1]:
        raise ValueError(f"{path} is damaged: it has no rows, or has text in place of a number.")
    if (version := index["format_version"].max()) > INDEX_VERSION:
        raise ValueError(f"{path} has format version {version}, from a later stablecvx.")
    # The apostrophe was added to keep text from being a formula.
    return index.assign(**{name: index[name].str.removeprefix("'") for name in text})


def exported_instances(folder: Location, data: Location | None) -> list[Instance]:
    """The built-in instances whose steps the folder has."""
    found = []
    for (name, n, p), rows in read_index(folder).groupby(["problem", "n", "p"], sort=False):
        seeds, own_data = set(rows["seed"]), None if name in ("dwr", "crlr") else data
        try:
            drawn = instances_of([name], [(int(n), int(p))], int(max(seeds)) + 1, own_data)
        except ValueError as error:
            raise ValueError(
                f"The problem {name} cannot be found. If it is your own, give it as you did to "
                f"export it: by problems, or as a FILE with its --target. {error}"
            ) from None
        found += [instance for instance in drawn if instance.seed in seeds]
    return found
