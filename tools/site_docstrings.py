"""A Griffe extension that reads two habits of our docstrings, and links the names in them."""

import inspect
import re

import griffe

import stablecvx

SHARED = re.compile(r"^(\w+(?:, \w+)+)( : .*)?\n((?: {4}.*(?:\n|\Z))+)", re.MULTILINE)
NAME = re.compile(r"(?<!`)`(?:stablecvx\.)?([\w.]+)`(?!`)")
AFTERWORD = re.compile(r"(\n---+\n(?:.+\n)+\n)(?!\w+\n---)(?=\S)")


def one_entry_each(found: re.Match) -> str:
    """Griffe gives every name in a shared entry the first one's type and default."""
    (first, *others), kind, text = found[1].split(", "), found[2] or "", found[3].rstrip() + "\n"
    again = text if text.count("\n") == 1 else f"    See ``{first}``.\n"
    return "".join([f"{first}{kind}\n{text}", *(f"{name}{kind}\n{again}" for name in others)])


def linked(found: re.Match) -> str:
    """A public name in single backticks leads to its entry."""
    name = found[1].partition(".")[0]
    modules = [stablecvx, *(getattr(stablecvx, each) for each in stablecvx.__all__)]
    homes = [x.__name__ for x in modules if inspect.ismodule(x) and name in x.__all__]
    if not homes or inspect.ismodule(getattr(stablecvx, name, None)):
        return found[0]
    return f"[`{found[1]}`][{homes[0]}.{found[1]}]"


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            # A paragraph after a section would be read as more of its entries.
            text = AFTERWORD.sub(r"\1Notes\n-----\n", obj.docstring.value)
            obj.docstring.value = NAME.sub(linked, SHARED.sub(one_entry_each, text))
