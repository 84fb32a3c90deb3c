"""A plan: exactly what a call would do, and the hash that names it."""

import hashlib
import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Literal, get_args

import rfc8785
from django.conf import settings
from django.utils.crypto import salted_hmac

from humantasks.agents.display import invisible_characters
from recovery.errors import Invalid
from recovery.values import JSON, checked_text

Risk = Literal["low", "medium", "high", "critical"]
RISKS: tuple[Risk, ...] = get_args(Risk)

MASK = "••••••"
MAX_TOOL = 150
MAX_TARGET = 1000
MAX_ARGUMENTS = 200
_EXACT = 2**53 - 1  # RFC 8785 has no whole number beyond this


def secret_keys() -> list[str | bytes]:
    """SECRET_KEY, then its fallbacks. A hash keyed with a fallback matches while that is listed."""
    return [settings.SECRET_KEY, *settings.SECRET_KEY_FALLBACKS]


def tool_name(text: Any) -> str:
    """Normalise a tool's name, so that `Send Mail` cannot slip past a rule for `send_mail`."""
    name = "_".join(unicodedata.normalize("NFKC", checked_text(text, "tool", MAX_TOOL)).casefold().split())
    if not re.fullmatch(r"[\w.:/-]+", name) or invisible_characters(name):  # some letters draw nothing
        raise Invalid("tool", "a tool's name can hold only letters, digits and _ . : / -")
    return checked_text(name, "tool", MAX_TOOL)


def parse_risk(text: Any) -> Risk:
    for risk in RISKS:
        if risk == str(text).strip().lower():
            return risk
    raise Invalid("risk", f"choose one of {', '.join(RISKS)}")


@dataclass(frozen=True)
class Arguments:
    """JSON values by name. Those named in `secret` are never shown."""

    values: dict[str, Any]
    secret: frozenset[str] = frozenset()

    @classmethod
    def of(cls, given: Any, secret: Iterable[str] = ()) -> "Arguments":
        """From an object, or from its JSON text as a model writes it."""
        if isinstance(given, str):
            given = _parse(given)
        if not isinstance(given, dict):
            raise Invalid("arguments", "give an object of names and values")
        if len(given) > MAX_ARGUMENTS:
            raise Invalid("arguments", f"a call can have at most {MAX_ARGUMENTS}")
        for name in given:
            checked_text(name, "arguments")
        if stray := sorted(set(secret) - set(given)):
            raise Invalid("secret", f"there is no argument named {stray[0][:100]!r}")
        return cls(_parse(JSON.prepare(given, "arguments").plain), frozenset(secret))

    @property
    def text(self) -> str:
        return json.dumps(self.values)

    @property
    def masked(self) -> dict[str, Any]:
        return {name: MASK if name in self.secret else value for name, value in self.values.items()}

    @property
    def masked_text(self) -> str:
        return json.dumps(self.masked, ensure_ascii=False)

    def digests(self, scope: str = "", key: str | bytes | None = None) -> dict[str, str]:
        """Hash each argument. A secret's hash is keyed by scope, or anyone could test guesses."""
        return {
            name: salted_hmac(
                f"bide.argument {scope}", _canonical(value), key, algorithm="sha256"
            ).hexdigest()
            if name in self.secret
            else hashlib.sha256(_canonical(value)).hexdigest()
            for name, value in self.values.items()
        }


@dataclass(frozen=True)
class Plan:
    tool: str
    target: str
    risk: Risk
    arguments: Arguments

    def hash(
        self,
        policy_id: str,
        policy_version: int,
        replaces: str | None,
        scope: str = "",
        key: str | bytes | None = None,
    ) -> str:
        """The plan hash. It covers `replaces`, the previous proposal's hash, so that a retry differs."""
        document: dict[str, Any] = {
            "tool": self.tool,
            "target": self.target,
            "risk": self.risk,
            "arguments": self.arguments.digests(scope, key),
            "policy": {"id": policy_id, "version": policy_version},
            "replaces": replaces,
        }
        return hashlib.sha256(rfc8785.dumps(document)).hexdigest()


def _parse(text: str) -> Any:
    def once_each(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a key is given twice")
        return found

    def refuse(constant: str) -> None:
        raise ValueError(f"{constant} is not a JSON number")

    try:
        return json.loads(text, object_pairs_hook=once_each, parse_constant=refuse)
    except ValueError as error:
        raise Invalid("arguments", f"they are not plain JSON: {error}") from None
    except RecursionError:
        raise Invalid("arguments", "they are nested too deeply") from None


def _canonical(value: Any) -> bytes:
    try:
        return rfc8785.dumps(value)
    except rfc8785.IntegerDomainError:
        # A 64-bit id must not be rounded. The second line tells its digits from a string of the same.
        return b"\n".join(rfc8785.dumps(_spell_long(value, spell)) for spell in (str, lambda number: None))


def _spell_long(value: Any, spell: Callable[[int], str | None]) -> Any:
    if isinstance(value, dict):
        return {key: _spell_long(item, spell) for key, item in value.items()}
    if isinstance(value, list):
        return [_spell_long(item, spell) for item in value]
    return spell(value) if isinstance(value, int) and abs(value) > _EXACT else value
