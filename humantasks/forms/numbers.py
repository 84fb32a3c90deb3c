"""Parsing numbers as people type them, with either style of separators."""

import re
import unicodedata
from decimal import Decimal

_GROUPED = r"[1-9]\d{{0,2}}(?:{0}\d{{2,3}})*{0}\d{{3}}"  # 1,234,567 and 12,34,567
_LONGEST = 50


def read_number(typed: str, control: str) -> Decimal:
    """Parse an "integer", "number" or "money" input. Raises ValueError with a message to show."""
    text = unicodedata.normalize("NFKC", typed).replace("\u2212", "-")
    text = "".join(char for char in text if unicodedata.category(char) != "Sc").strip()
    sign, text = ("-" if text.startswith("-") else ""), text.removeprefix("-").removeprefix("+").strip()
    text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))", "", text)
    readings = set()
    for group, point in (",.", ".,"):
        grouped = _GROUPED.format(re.escape(group))
        if 0 < len(text) <= _LONGEST and re.fullmatch(rf"(?:\d*|{grouped})(?:{re.escape(point)}\d+)?", text):
            readings.add(Decimal(sign + text.replace(group, "").replace(point, ".")))
    if control == "integer":
        readings = {number for number in readings if number == int(number)}
        if not readings:
            raise ValueError("Enter a whole number.")
    if not readings:
        raise ValueError("Enter a number, such as 1234.50.")
    small, large = min(readings, key=abs), max(readings, key=abs)
    if small == large or (control == "number" and "." in text):
        return small
    if control == "integer":
        return large
    plain = f"{small:.2f}" if small == round(small, 2) else f"{small}0"
    raise ValueError(f"This could mean {large} or {plain}. Type one of those.")
