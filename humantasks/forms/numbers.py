"""Parsing numbers as people type them, with either style of separators, and writing them for a reader."""

import re
import unicodedata
from decimal import Decimal
from typing import Any

from django.utils.formats import get_format, number_format
from django.utils.translation import gettext as _

_GROUPED = r"[1-9]\d{{0,2}}(?:{0}\d{{2,3}})*{0}\d{{3}}"  # 1,234,567 and 12,34,567
_LONGEST = 50
# The codes that each sign may stand for. Those of dollars end in D.
_SIGNS = {"€": "EUR", "$": "..D|ARS|BRL|CLP|COP|MXN", "£": "EGP|GBP", "¥": "CNY|JPY", "₹": "INR", "₩": "KRW"}


def read_number(typed: str, control: str, currency: Any = None) -> Decimal:
    """Parse an "integer", "number" or "money" input. Raises ValueError with a message to show."""
    # NFKC would make a digit of a footnote's mark or a power, so those are left to be refused.
    text = "".join("?" if unicodedata.category(char) == "No" else char for char in typed)
    text = unicodedata.normalize("NFKC", text).replace("\u2212", "-")
    text = _without_currency(text, str(currency or ""))
    sign, text = ("-" if text.startswith("-") else ""), text.removeprefix("-").removeprefix("+").strip()
    text = re.sub(r"(?<=\d)[\s'\u2019](?=\d{3}(?!\d))", "", text)
    text = re.sub(r"(?<=\d[.,])[-\u2013\u2014]{1,2}$", "00", text)  # 12.000,-
    readings = set()
    for group, point in (",.", ".,"):
        grouped = _GROUPED.format(re.escape(group))
        if 0 < len(text) <= _LONGEST and re.fullmatch(rf"(?:\d*|{grouped})(?:{re.escape(point)}\d+)?", text):
            readings.add(Decimal(sign + text.replace(group, "").replace(point, ".")))
    # One mark, which is the reader's decimal mark, is never taken for a thousands mark unasked.
    is_ambiguous = len(readings) > 1 and _point() in text
    if control == "integer" and not is_ambiguous:
        readings = {number for number in readings if number == int(number)}
        if not readings:
            raise ValueError(_("Enter a whole number."))
    if not readings:
        raise ValueError(
            _("Enter a number, such as %(example)s.") % {"example": as_typed("1234.50", "money")}
        )
    small, large = min(readings, key=abs), max(readings, key=abs)
    if small == large or (control == "number" and _point() in text):
        return small
    if control == "integer" and not is_ambiguous:
        return large
    plain = f"{small:.2f}" if small == round(small, 2) else f"{small}0"
    readings_shown = {"large": large, "small": plain.replace(".", _point())}
    raise ValueError(_("This could mean %(large)s or %(small)s. Type one of those.") % readings_shown)


def _without_currency(text: str, currency: str) -> str:
    """Drop the field's own code or sign. Another currency's amount is not this one's, nor are cents."""
    signs = {char for char in text if unicodedata.category(char) == "Sc"}
    own = {sign for sign in signs if sign == currency or re.fullmatch(_SIGNS.get(sign, ""), currency.upper())}
    if currency and signs - own:
        raise ValueError(_("Enter the amount in %(currency)s.") % {"currency": currency})
    bare = re.sub(re.escape(currency), "", text, count=1, flags=re.IGNORECASE)
    return "".join(char for char in bare if char not in signs - {"¢"}).strip()


def _point() -> str:
    return "," if get_format("DECIMAL_SEPARATOR") == "," else "."


def _decimal(value: Any) -> Decimal | None:
    try:
        number = Decimal(str(value))
    except ArithmeticError:
        return None
    return number if number.is_finite() and abs(number.adjusted()) < _LONGEST else None


def as_typed(value: Any, control: str) -> str:
    """A number for a text box, which `read_number` can read in one way only, in any language."""
    if (number := _decimal(value)) is None:
        return str(value)
    text = f"{number:f}"
    looks_grouped = re.fullmatch(r"-?[1-9]\d{0,2}\.\d{3}", text)
    return text.replace(".", _point()) + ("0" if looks_grouped else "")


def as_shown(value: Any, *, is_money: bool = False) -> str:
    """A number for reading. After a decimal comma, an amount's thousands are set apart too."""
    if (number := _decimal(value)) is None:
        return str(value)
    return number_format(number, force_grouping=is_money and _point() == ",")
