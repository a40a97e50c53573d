"""A Griffe extension for two habits of NumPy-style docstrings that it would otherwise misread."""

import re

import griffe

SHARED = re.compile(r"^(\w+(?:, \w+)+)( : .*)?\n((?: {4}.*(?:\n|\Z))+)", re.MULTILINE)
AFTERWORD = re.compile(r"(\n---+\n(?:.+\n)+\n)(?!\w+\n---)(?=\S)")


def one_entry_each(found: re.Match) -> str:
    """Griffe gives every name in a shared entry the first one's type and default."""
    (first, *others), kind, text = found[1].split(", "), found[2] or "", found[3].rstrip() + "\n"
    again = text if text.count("\n") == 1 else f"    See `{first}`.\n"
    return "".join([f"{first}{kind}\n{text}", *(f"{name}{kind}\n{again}" for name in others)])


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            # A paragraph after a section would be read as more of its entries.
            text = AFTERWORD.sub(r"\1Notes\n-----\n", obj.docstring.value)
            obj.docstring.value = SHARED.sub(one_entry_each, text)
