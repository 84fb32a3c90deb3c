"""Checking values against a JSON Schema, in bounded time.

Any member can write a schema, and a pattern or a few references can make checking it take years. Python
cannot stop a thread, so whatever may be slow is checked in a child process, with this module as its program.
"""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, time
from decimal import Decimal
from functools import lru_cache, partial
from itertools import islice
from typing import Any

from django.core import exceptions
from django.core.validators import URLValidator, validate_email

from humantasks.forms.schemas import Schema, is_money, resolved
from recovery.errors import Invalid, TooLarge
from recovery.values import JSON, MAX_DEPTH

REQUIRED = "Fill this in."
CPU_SECONDS = 3
_MOST_PROBLEMS = 100
_SMALL = 10_000  # characters of schema and values together
_MAY_BE_SLOW = re.compile(r'"(pattern|unevaluated|\$ref|\$dynamicRef|\$recursiveRef)')
_FORMATS: dict[str, Callable[[str], object]] = {
    "date-time": datetime.fromisoformat,
    "time": time.fromisoformat,
    "email": validate_email,
    "uri": URLValidator(),
}
_WORDING = {
    "minimum": "It must be at least {}.",
    "maximum": "It must be at most {}.",
    "exclusiveMinimum": "It must be more than {}.",
    "exclusiveMaximum": "It must be less than {}.",
    "multipleOf": "It must be a multiple of {}.",
    "minLength": "It needs at least {} characters.",
    "maxLength": "It can have at most {} characters.",
    "minItems": "It needs at least {} entries.",
    "maxItems": "It can have at most {} entries.",
    "uniqueItems": "Its entries must all differ.",
    "pattern": "It must match the pattern {}.",
    "format": "It must be a valid {}.",
    "type": "It must be of the type {}.",
    "enum": "Choose one of: {}.",
    "const": "It must be {}.",
}


def checked_against(form: str, text: str) -> str:
    """Validate values against a schema, and return them with its defaults. All three are JSON text."""
    if len(form) + len(text) <= _SMALL and not _MAY_BE_SLOW.search(form):
        return _checked(form, text)
    answer = _ask_child(form, text)
    if isinstance(answer, str):
        return answer
    first, *rest = [(problem["field"], problem["message"]) for problem in answer["errors"]]
    raise (TooLarge if answer["too_large"] else Invalid)(*first, *rest)


@lru_cache(maxsize=4)  # a page checks its values, and then the answer checks them again
def _ask_child(form: str, text: str) -> Any:
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps([form, text, CPU_SECONDS]).encode(),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if child.returncode == -signal.SIGPROF:
        problem = f"checking them took over {CPU_SECONDS} s: shorten them, or ask for a simpler form"
        raise Invalid("values", problem)
    child.check_returncode()
    return json.loads(child.stdout)


def _answer_parent() -> None:
    form, text, seconds = json.load(sys.stdin)
    # The signal ends this process, even if its parent has died. A busy machine uses none of the time up.
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        print(json.dumps(_checked(form, text)))
    except Invalid as error:
        print(json.dumps({**error.extra, "too_large": isinstance(error, TooLarge)}))


def _checked(form: str, text: str) -> str:
    _validate(form, text)
    schema = json.loads(form)
    return JSON.encode(with_defaults(json.loads(text), schema, schema), "values")


def with_defaults(value: Any, node: Any, root: Schema, depth: int = 0) -> Any:
    """Fill in the schema's defaults, and convert money to `Decimal`."""
    node = resolved(node, root)
    if depth > MAX_DEPTH:
        raise Invalid("values", f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        parts = {name: resolved(part, root) for name, part in node.get("properties", {}).items()}
        value = {
            name: part["default"] for name, part in parts.items() if part.get("default") is not None
        } | value
        return {name: with_defaults(item, parts.get(name), root, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [with_defaults(item, node.get("items"), root, depth + 1) for item in value]
    if is_money(node) and isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ArithmeticError):
            return amount if (amount := Decimal(str(value))).is_finite() else str(value)
    return value


def _reads(read: Callable[[str], object], value: object) -> bool:
    if isinstance(value, str):
        read(value)
    return True


def _validate(form: str, text: str) -> None:
    from jsonschema import FormatChecker  # slow to import, and most processes never need it
    from jsonschema.validators import Draft202012Validator, validator_for
    from referencing import Registry
    from referencing.exceptions import Unresolvable

    formats = FormatChecker(["date", "uuid"])
    for name, read in _FORMATS.items():
        formats.checks(name, (ValueError, exceptions.ValidationError))(partial(_reads, read))
    # As decimals, 19.99 is a multiple of 0.01. The empty registry fetches no reference.
    schema = json.loads(form, parse_float=Decimal)
    validator = validator_for(schema, Draft202012Validator)(
        schema, format_checker=formats, registry=Registry()
    )
    try:
        values = with_defaults(json.loads(text, parse_float=Decimal, parse_constant=str), schema, schema)
        errors = list(islice(validator.iter_errors(values), _MOST_PROBLEMS))
    except (ArithmeticError, RecursionError, Unresolvable):
        raise Invalid("values", "they are too large or too deep for this form to check") from None
    found = list(dict.fromkeys(problem for error in errors for problem in _explained(error)))
    if found:
        raise Invalid(*found[0], *found[1:])


def _explained(error: Any) -> list[tuple[str, str]]:
    while (
        error.validator == "anyOf"
        and len(real := [e for e in error.context if e.validator_value != "null"]) == 1
    ):
        error = real[0]
    field = ".".join(map(str, ["values", *error.absolute_path]))
    if error.validator == "required":
        return [(f"{field}.{name}", REQUIRED) for name in error.validator_value if name not in error.instance]
    limit = error.validator_value
    limit = ", ".join(map(str, limit)) if isinstance(limit, list) else limit
    wording = _WORDING.get(error.validator)
    return [(field, wording.format(limit) if wording else error.message[:200])]


if __name__ == "__main__":
    _answer_parent()
