"""The ``stablecvx`` command."""

from __future__ import annotations

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from ..common import __version__
from ..errors import StableCVXError
from . import _compare, _demo, _evaluate, _export, _fit, _predict, _reproduce

__all__ = ["main"]

_COMMANDS = (_demo, _fit, _predict, _evaluate, _compare, _export, _reproduce)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today could stop working when a flag is added.
        super().__init__(allow_abbrev=False, **options)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: error: {message} (see --help)\n")


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command, and return its exit status."""
    parser = _Parser(prog="stablecvx", description="Stable learning by constrained programs.")
    parser.add_argument("--version", action="version", version=f"stablecvx {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name = module.__name__.rpartition("._")[2]
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.configure(command)
        command.set_defaults(run=module.run)
    arguments = parser.parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a column's name must not stop a narrow console
            stream.reconfigure(errors="backslashreplace")
    # Notes and warnings wait for success, so that a failure is one line.
    notes: list[str] = []
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            status = arguments.run(arguments, notes)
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
