"""Numbers as people write them."""

from __future__ import annotations

import math
import numbers
import re
from collections.abc import Iterable, Sequence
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
#: A currency's sign, or its usual letters. Any other letters could belong to a code, such as AB 12.
_CURRENCY = re.compile(
    r"(?:US|AU|CA|NZ|HK|MX|NT|[ACRS])?\$|[¢£¥\u20a0-\u20c0฿￥]"
    r"|(?<![^\W\d])(?:USD|EUR|GBP|JPY|CNY|AUD|CHF|SEK|NOK|DKK|PLN|kr\.?|zł|Kč)(?![^\W\d])"
)
_DASHES = "-−–—"
_AROUND_DIGITS = re.compile(r"([^\d.,]*)([\d.,](?:.*[\d.,])?)([^\d.,]*)")
#: What the signs around a number N divide it by, with any currency and spaces taken out.
_DIVISORS = {
    **dict.fromkeys(["N", "+N"], 1),
    **dict.fromkeys(["-N", "N-", "(N)"], -1),
    **dict.fromkeys(["N%", "+N%"], 100),
    **dict.fromkeys(["-N%", "N%-", "(N%)", "(N)%"], -100),
}
#: A flag means the same as a word, a truth value or a number.
FLAGS = {"false": 0, "true": 1}
_GROUPING = re.compile(r"[^\d.eE+-]")


def parse(cell: Any, decimal: str) -> float:
    """A cell's finite value, or NaN. Percentages and the accounting formats are understood."""
    if not isinstance(cell, str):
        real = isinstance(cell, numbers.Number) and not isinstance(cell, bool)
        return float(cell) if real and math.isfinite(cell) else math.nan
    if decimal == "." and _PLAIN.fullmatch(cell):
        return float(cell)
    digits, divisor = (cell, 1) if _PATTERNS[decimal].fullmatch(cell) else _amount(cell)
    if not _PATTERNS[decimal].fullmatch(digits):
        return math.nan
    if decimal == ",":
        digits = digits.replace(".", "").replace(",", ".")
    value = float(_GROUPING.sub("", digits)) / divisor
    return value if math.isfinite(value) else math.nan


def _amount(cell: str) -> tuple[str, int]:
    """The digits of an amount such as $(1,200), and their divisor. Other text has no digits."""
    text = _CURRENCY.sub("¤", cell, count=1).replace("−", "-").replace("–", "-")
    if "¤" in text and is_dash(text.replace("¤", "").strip()):
        return "0", 1
    if not (parts := _AROUND_DIGITS.fullmatch(text)):
        return "", 1
    before, digits, after = parts.groups()
    signs = "".join(f"{before}N{after}".replace("¤", "").split())
    return (digits, _DIVISORS[signs]) if signs in _DIVISORS else ("", 1)


def is_dash(cell: Any) -> bool:
    return isinstance(cell, str) and len(cell) == 1 and cell in _DASHES


def dash_is_zero(cells: Sequence[Any]) -> bool:
    """Whether a column has a bare dash that stands for 0, although it often marks a gap.

    That is so in an accounting format. Brackets around the negatives show such a format, unless the
    column spells 0 in another way.
    """
    if not any(map(is_dash, cells)):
        return False
    amounts = [cell for cell in cells if isinstance(cell, str) and is_number(cell)]
    has_zero = any(parse(cell, mark) == 0 for cell in cells for mark in ".,")
    return any("(" in cell for cell in amounts) and not has_zero


def currencies(cells: Iterable[Any]) -> list[str]:
    """The distinct signs of currencies in a column of amounts."""
    texts = (cell for cell in cells if isinstance(cell, str) and not _PLAIN.fullmatch(cell))
    return sorted(set(_CURRENCY.findall(" ".join(texts))))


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
