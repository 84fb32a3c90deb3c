"""How people are named: `user:NAME`, `group:NAME` or an e-mail address."""

from collections.abc import Callable

from recovery.base.addresses import parse_address
from recovery.errors import Invalid


def _lower_address(text: str) -> str:
    return parse_address(text).lower()


def parse_name(text: str, field: str, read_address: Callable[[str], str] = _lower_address) -> str:
    kind, _, name = (part.strip() for part in text.partition(":"))
    if kind.lower() in ("user", "group") and name:
        return f"{kind.lower()}:{name}"
    try:
        return read_address(text)
    except Invalid as error:
        why = f" ({error.extra['errors'][0]['message']})" if "@" in text else ""
        raise Invalid(field, f"{text!r} is not user:NAME, group:NAME or an e-mail address{why}") from None
