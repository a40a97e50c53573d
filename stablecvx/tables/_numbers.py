"""Numbers as people write them."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable
from typing import Any


def _pattern(decimal: str) -> re.Pattern[str]:
    point, group = re.escape(decimal), re.escape("," if decimal == "." else ".")
    grouped = rf"[1-9]\d{{0,2}}(?:[{group} '’\xa0\u202f\u2009]\d{{3}})+"
    grouped += rf"|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"  # in lakhs
    return re.compile(
        rf"[-+]?(?:(?:{grouped}|\d+)(?:{point}\d*)?|{point}\d+)(?:[eE][-+]?\d+)?", re.ASCII
    )


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}
#: Nearly every cell is of this kind, which is read several times as fast.
_PLAIN = re.compile(r"-?[0-9]{1,99}(?:\.[0-9]*)?")
_CURRENCY = re.compile(r"^([-+]?)\s*[$€£¥]\s*|\s*[$€£¥]$")
#: A flag means the same as a word, a truth value or a number.
FLAGS = {"false": 0, "true": 1}
_GROUPING = re.compile(r"[^\d.eE+-]")


def parse(cell: Any, decimal: str) -> float:
    """A cell's finite value, or NaN. Currency signs, percentages and (negatives) are understood."""
    if not isinstance(cell, str):
        real = isinstance(cell, numbers.Number) and not isinstance(cell, bool)
        return float(cell) if real and math.isfinite(cell) else math.nan
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    pattern, text, divisor = _PATTERNS[decimal], cell, 1
    if not pattern.fullmatch(text):
        text = text.replace("−", "-")
        if text.startswith("(") and text.endswith(")"):
            text = "-" + text[1:-1]
        elif text.endswith("-"):
            text = "-" + text[:-1]
        if text.endswith("%"):
            text, divisor = text[:-1].rstrip(), 100
        text = _CURRENCY.sub(lambda found: found[1] or "", text)
        if not pattern.fullmatch(text):
            return math.nan
    if decimal == ",":
        text = text.replace(".", "").replace(",", ".")
    value = float(_GROUPING.sub("", text)) / divisor
    return value if math.isfinite(value) else math.nan


def whole(label: str) -> str:
    """Spell a label such as 1.0 or 1,00 as 1, and a date without its midnight."""
    return re.sub(r"^(-?\d+)[.,]00?$|^(\d{4}-\d\d-\d\d) 00:00:00$", r"\1\2", label)


def is_number(cell: Any) -> bool:
    return not (math.isnan(parse(cell, ".")) and math.isnan(parse(cell, ",")))


def evidence(cells: Iterable[Any]) -> str | None:
    """The decimal mark that most cells prove, if any does. 1.234 proves neither."""
    votes = {".": 0, ",": 0}
    for cell in cells:
        if isinstance(cell, str) and ("." in cell or "," in cell):
            readable = [mark for mark in votes if not math.isnan(parse(cell, mark))]
            if len(readable) == 1:
                votes[readable[0]] += 1
                if votes[readable[0]] >= 50:
                    break
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None


def ambiguous(cells: Iterable[Any]) -> str | None:
    """A cell whose value depends on the decimal mark."""
    marked = (cell for cell in cells if isinstance(cell, str) and ("." in cell or "," in cell))
    return next((cell for cell in marked if abs(parse(cell, ".") - parse(cell, ",")) > 0), None)
