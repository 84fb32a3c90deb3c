"""The stored text of a value: a line of plain JSON, and perhaps a line of corrections to it.

JSON as pydantic writes it holds no line break, so nothing that a value holds can pass for corrections.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Any

from recovery.encryption import decrypt, encrypt
from recovery.values.digests import canonical
from recovery.values.numbers import parse_json, with_typed_digits

# It follows the plain JSON of a value whose sets are to be sorted, and any reader of JSON passes over it.
# Release 0.1's sets lack it, and keep the order that its runs may have recorded.
SORTED = " "


@dataclass(frozen=True)
class Saved:
    """A value that is ready to store. Corrections that hold what `plain` hides are `confidential`."""

    plain: str
    corrections: str = field(default="", repr=False)
    confidential: bool = False

    @classmethod
    def read(cls, text: str) -> "Saved":
        """Parse stored text. Raises `WrongKey` if no key opens the corrections."""
        plain, _, rest = text.partition("\n")
        confidential = bool(rest) and not rest.startswith("{")
        return cls(plain, decrypt(rest) if confidential else rest, confidential)

    def as_typed(self, given: Any) -> "Saved":
        """With the digits that a person typed in `given`, the value that this was made from."""
        plain = with_typed_digits(self.plain, given)
        return self if plain is self.plain else replace(self, plain=plain)

    @property
    def text(self) -> str:
        if not self.corrections:
            return self.plain
        return f"{self.plain}\n{encrypt(self.corrections) if self.confidential else self.corrections}"


def as_new(text: str) -> str:
    """Saved text for a run that has no history yet, so that its sets are sorted whoever saved it."""
    return text + SORTED if "[" in text and shown_text(text) == text else text


def shown_text(text: str) -> str:
    """The plain JSON of saved text, or of its beginning. Secrets are masked in it."""
    return text.partition("\n")[0].removesuffix(SORTED)


def shown(text: str) -> Any:
    """Saved text as plain JSON data. NaN and the infinities, which JSON lacks, become strings."""
    return json.loads(shown_text(text), parse_constant=str)


def shown_exactly(text: str) -> Any:
    """As `shown`, for people to read: `str` and `dump_json` give each number with its stored digits."""
    return parse_json(shown_text(text), parse_constant=str)


def same_saved(one: str, other: str) -> bool:
    """Whether two saved texts hold the same value, whatever the order of keys and the encryption."""
    if canonical(shown(one), "value") != canonical(shown(other), "value"):
        return False
    return Saved.read(one).corrections == Saved.read(other).corrections
