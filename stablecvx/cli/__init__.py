"""The ``stablecvx`` command."""

from __future__ import annotations

import argparse
import glob
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from typing import Any, NoReturn

from ..about import __version__
from ._flags import COMMANDS

__all__ = ["main"]


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today could stop working when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def _matches(name: str) -> list[str]:
    """Windows' shells leave patterns such as ``*.csv`` for the program to expand."""
    return [name] if os.path.exists(name) else sorted(glob.glob(name)) or [name]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _Parser(prog="stablecvx", description="Stable learning by constrained programs.")
    parser.add_argument("--version", action="version", version=f"stablecvx {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, configure in COMMANDS.items():
        command = commands.add_parser(name, help=configure.__doc__, description=configure.__doc__)
        configure(command)
        command.set_defaults(command=name)
    arguments = parser.parse_args(argv)
    for name in ("out", "weights", "report"):
        if getattr(arguments, name, None) == "":
            parser.error(f"--{name} is empty; give a name")
    arguments.files = [file for name in getattr(arguments, "files", []) for file in _matches(name)]
    # Data is UTF-8 on every platform, and a column's name must not stop a narrow console.
    for stream, encoding in ((sys.stdout, "utf-8"), (sys.stderr, None)):
        if hasattr(stream, "reconfigure"):
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    # Notes and warnings wait for success, so that a failure is one line.
    notes: list[str] = []
    # These are not imported before now, because they import NumPy and CVXPY, which is slow.
    from .._common import naming_flags
    from ..errors import StableCVXError

    try:
        run = import_module(f"._{arguments.command}", __name__).run
        with warnings.catch_warnings(record=True) as caught, naming_flags(vars(arguments)):
            warnings.simplefilter("always", UserWarning)
            status = run(arguments, notes)
    except KeyboardInterrupt:
        print("stablecvx: interrupted", file=sys.stderr)
        return 130
    except BrokenPipeError:
        return 1
    except (StableCVXError, ValueError, OSError, MemoryError) as error:
        print("stablecvx: error:", *(str(error) or "out of memory").split(), file=sys.stderr)
        return 1
    lines = [f"note: {note}" for note in notes] + [f"warning: {each.message}" for each in caught]
    for line in dict.fromkeys(lines):
        print(line, file=sys.stderr)
    return status
