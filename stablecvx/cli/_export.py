"""Write one convex step to a file that other solvers read."""

from __future__ import annotations

from ..solvers import export_qps, export_step
from ..studies import instances_of
from . import _shared
from ._problems import problems, size
from ._shared import Arguments

_PAPERS_SIZE = (2000, 10)


def run(arguments: Arguments, notes: list[str]) -> int:
    _shared.check_outputs(arguments.files, [arguments.out])
    if arguments.seed < 0:
        raise ValueError("--seed must not be negative.")
    chosen = problems(arguments, arguments.problem and [arguments.problem], notes) or ["dwr"]
    sizes = [size(arguments.size)] if arguments.size else None
    sizes = sizes or ([_PAPERS_SIZE] if chosen in (["dwr"], ["crlr"]) else None)
    found = instances_of(chosen, sizes, arguments.seed + 1, arguments.data)
    found = [each for each in found if each.seed == arguments.seed]
    if len({each.problem for each in found}) != 1:
        raise ValueError("Name one problem; only a generated one takes --seed.")
    step = found[0].step(f"{arguments.step}_step")
    if arguments.qps:
        print(*export_qps(step, arguments.out), sep="\n")
    else:
        export_step(step, arguments.out)
        print(arguments.out)
    return 0
