"""Writing CSV that a spreadsheet reads correctly, and in which it runs no formula."""

import json
import re
from typing import Any

BYTE_ORDER_MARK = "\ufeff"  # without it, Excel does not read UTF-8
_FORMULA = re.compile(r"[\t\r\n]|[\s\x00-\x1f\u200b\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20]")
# Where Excel expects semicolons, it ignores our quotes, and begins a cell after each of these too.
_INNER_FORMULA = re.compile(r"[;\t\r\n](?=[ \"]{0,20}(?:[=+@]|-[^\s-]))")


def safe_cell(value: Any) -> str:
    """A value as text that no spreadsheet runs."""
    if isinstance(value, dict | list):
        text = json.dumps(value, ensure_ascii=False) if value else ""
        return _INNER_FORMULA.sub(r"\\u003b", text)  # the same JSON
    text = _INNER_FORMULA.sub(r"\g<0>'", "" if value is None else str(value))
    return f"'{text}" if _FORMULA.match(text) else text
