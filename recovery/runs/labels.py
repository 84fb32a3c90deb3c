"""Labels as people type them: `name=value`, with quotes round a part that could be misread."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress

from django.db.models import Q

from recovery.errors import Invalid
from recovery.values import checked_text

LONGEST_TEXT = 4000  # a label of the greatest length, with every character escaped
_LONGEST_PART = 255
_QUOTED = r"""(?:"(?:[^"\\]|\\.)*"|'[^']*'|“[^”]*”)"""
_NEXT_LABEL = rf"[\s,]+(?=(?:{_QUOTED}|[^\s,=]+)\s*=)"
# Only the first name may hold spaces without quotes.
_PAIR = re.compile(
    rf"\s*({_QUOTED}\s*|[^=]*)=(\s*{_QUOTED}(?=[\s,]*\Z|{_NEXT_LABEL})[\s,]*|.*?(?={_NEXT_LABEL}|\Z))[\s,]*",
    re.DOTALL,
)
_PLAIN = re.compile(r"""[^\s,="'“]+""")
_HELP = "write it as name=value, such as customer=acme"


def write_label(name: str, value: str) -> str:
    """The text that finds this label and no other."""
    if _PLAIN.fullmatch(name) and _PLAIN.fullmatch(value):
        return f"{name}={value}"
    return "=".join(json.dumps(part, ensure_ascii=False) for part in (name, value))


def _unquoted(part: str) -> str:
    quoted = re.fullmatch(rf"\s*({_QUOTED})[\s,]*", part, re.DOTALL)
    if not quoted:
        return part.strip()
    text = quoted[1][1:-1]
    if quoted[1].startswith('"'):
        with suppress(ValueError):  # the backslashes of a Windows path are no escapes
            text = json.loads(quoted[1], strict=False)
    return checked_text(text, "label", LONGEST_TEXT, blank=True)


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    at = 0
    while at < len(text):
        pair = _PAIR.match(text, at)
        if not (pair and pair[1].strip()):
            raise Invalid("label", _HELP)
        yield _unquoted(pair[1]), _unquoted(pair[2])
        at = pair.end()


def parse_labels(texts: Sequence[str]) -> dict[str, str]:
    """Each text is `name=value`, or several of them with commas or spaces between."""
    labels: dict[str, str] = {}
    for text in texts:
        for name, value in _pairs(checked_text(text, "label", LONGEST_TEXT)):
            if labels.setdefault(name, value) != value:
                raise Invalid("label", f"{name} is given twice, and a run has one value for it")
    return labels


def one_label(text: str) -> Q:
    """The runs with a label that reads as `text`. Its name may hold `=` too, so each one is tried."""
    found = Q(pk__in=[])
    for equals in re.finditer("=", text[: _LONGEST_PART + 1]):
        name, value = text[: equals.start()], text[equals.end() :]
        for pair in dict.fromkeys([(name.strip(), value.strip()), (name, value)]):
            found |= Q(labels__contains=dict([pair]))
    return found
