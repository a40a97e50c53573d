"""Write a convex step, or a folder of them, for other solvers to read."""

from __future__ import annotations

from ..about import KINDS
from ..solvers import export_qps, export_step
from ..studies import export_steps, instances_of
from . import _shared
from ._problems import problems, size
from ._shared import Arguments

_PAPERS_SIZE = (2000, 10)


def run(arguments: Arguments, notes: list[str]) -> int:
    if arguments.format and arguments.qps:
        raise ValueError("--qps writes the QPs of one step, so it does not go with --format.")
    if not arguments.format:
        _shared.check_outputs(arguments.files, [arguments.out])
    if arguments.seed < 0:
        raise ValueError("--seed must not be negative.")
    chosen = problems(arguments, arguments.problem and [arguments.problem], notes) or ["dwr"]
    sizes = [size(arguments.size)] if arguments.size else None
    sizes = sizes or ([_PAPERS_SIZE] if chosen in (["dwr"], ["crlr"]) else None)
    found = instances_of(chosen, sizes, arguments.seed + 1, arguments.data)
    found = [each for each in found if each.seed == arguments.seed]
    if arguments.format and found:
        kinds = [f"{arguments.step}_step"] if arguments.step else KINDS[:2]
        index = export_steps(found, arguments.out, arguments.format, kinds)
        print(f"{len(index)} steps and their index.csv are in {arguments.out}")
        return 0
    if len({each.problem for each in found}) != 1:
        raise ValueError(
            "Name one problem, or give --format for a folder. Only a generated one takes --seed."
        )
    step = found[0].step(f"{arguments.step or 'weight'}_step")
    if arguments.qps:
        print(*export_qps(step, arguments.out), sep="\n")
    else:
        export_step(step, arguments.out)
        print(arguments.out)
    return 0
