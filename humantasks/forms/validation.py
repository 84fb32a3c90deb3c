"""Checking values against a JSON Schema, in bounded time.

Any member can write a schema, and a pattern or a few references can make checking it take years. Python
cannot stop a thread, so whatever may be slow is checked in a child process, with this module as its program.
"""

import json
import os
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

from humantasks.forms.branches import MAY_BE_SLOW, properties_of
from humantasks.forms.references import Schema, resolved
from humantasks.forms.schemas import is_money
from humantasks.forms.wording import worded
from recovery.errors import Invalid, TooLarge
from recovery.values import JSON, MAX_DEPTH

CPU_SECONDS = 3
_MOST_PROBLEMS = 100
_SMALL = 10_000  # characters of schema and values together
_FORMATS: dict[str, Callable[[str], object]] = {
    "date-time": datetime.fromisoformat,
    "time": time.fromisoformat,
    "email": validate_email,
    "uri": URLValidator(),
}

Problem = tuple[str, str, Any]  # a field, the keyword that it fails, and that keyword's value


def checked_against(form: str, text: str) -> str:
    """Validate values against a schema, and return them with its defaults. All three are JSON text."""
    is_quick = len(form) + len(text) <= _SMALL and not MAY_BE_SLOW.search(form)
    answer = _checked(form, text) if is_quick else _ask_child(form, text)
    if isinstance(answer, str):
        return answer
    # Worded here, since the child has no language.
    first, *rest = [(field, worded(keyword, limit)) for field, keyword, limit in answer]
    raise (TooLarge if answer[0][1] == "too_large" else Invalid)(*first, *rest)


@lru_cache(maxsize=4)  # a page checks its values, and then the answer checks them again
def _ask_child(form: str, text: str) -> Any:
    child = subprocess.run(
        [sys.executable, "-P", "-m", __name__],
        input=json.dumps([form, text, CPU_SECONDS]).encode(),
        capture_output=True,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
    )
    if child.returncode == -signal.SIGPROF:
        raise Invalid("values", worded("too_slow", CPU_SECONDS))
    child.check_returncode()
    return json.loads(child.stdout)


def _answer_parent() -> None:
    form, text, seconds = json.load(sys.stdin)
    # The signal ends this process, even if its parent has died. A busy machine uses none of the time up.
    signal.setitimer(signal.ITIMER_PROF, seconds)
    print(json.dumps(_checked(form, text)))


def _checked(form: str, text: str) -> str | list[Problem]:
    schema = json.loads(form)
    try:
        return _problems(form, text) or JSON.encode(with_defaults(json.loads(text), schema, schema), "values")
    except Invalid as error:
        return [("values", "too_large" if isinstance(error, TooLarge) else "too_deep", "")]


def with_defaults(value: Any, node: Any, root: Schema, depth: int = 0) -> Any:
    """Fill in the schema's defaults, and convert money to `Decimal`."""
    given, node = node, resolved(node, root)
    if depth > MAX_DEPTH:
        raise Invalid("values", f"it is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        parts = {name: resolved(part, root) for name, part in node.get("properties", {}).items()}
        value = {
            name: part["default"] for name, part in parts.items() if part.get("default") is not None
        } | value
        nodes = {name: _joined(found, root) for name, found in properties_of(given, root, value).items()}
        return {name: with_defaults(item, nodes.get(name), root, depth + 1) for name, item in value.items()}
    if isinstance(value, list):
        return [with_defaults(item, node.get("items"), root, depth + 1) for item in value]
    if is_money(node) and isinstance(value, str | int | float) and not isinstance(value, bool):
        with suppress(ArithmeticError):
            return amount if (amount := Decimal(str(value))).is_finite() else str(value)
    return value


def _joined(nodes: list[Any], root: Schema) -> Any:
    """One node for a property that several branches describe: the first that gives it a type."""
    typed = [one for one in nodes if "type" in resolved(one, root)] or nodes
    if len(nodes) > 1 and resolved(typed[0], root).get("type") == "object":
        return resolved(typed[0], root) | {"allOf": [*nodes, {}]}
    return typed[0]


def _reads(read: Callable[[str], object], value: object) -> bool:
    if isinstance(value, str):
        read(value)
    return True


def _problems(form: str, text: str) -> list[Problem]:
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
        return [("values", "too_deep", "")]
    return list(dict.fromkeys(problem for error in errors for problem in _explained(error)))


def _explained(error: Any) -> list[Problem]:
    field = ".".join(map(str, ["values", *error.absolute_path]))
    keyword, limit, value = error.validator, error.validator_value, error.instance
    if keyword in ("anyOf", "oneOf") and error.context:
        return _of_nearest_member(error)
    if keyword in ("dependentRequired", "dependencies"):
        wanted = [then for name, then in limit.items() if name in value and isinstance(then, list)]
        keyword, limit = "required", [name for names in wanted for name in names]
    if keyword == "required":
        return [(f"{field}.{name}", keyword, "") for name in limit if name not in value]
    extra: list[str] = []
    if keyword == "additionalProperties" and "patternProperties" not in error.schema:
        extra = [name for name in value if name not in error.schema.get("properties", {})]
    elif keyword == "unevaluatedProperties":
        extra = [name for name in value if repr(name) in error.message]
    elif (
        keyword == "not"
        and isinstance(value, dict)
        and isinstance(limit, dict)
        and set(limit) == {"required"}
    ):
        extra = limit["required"][-1:]
    if extra:
        return [(f"{field}.{name}", "unwanted", "") for name in extra]
    if keyword == "type" and value is None:
        keyword = "required"
    text = ", ".join(map(str, limit)) if isinstance(limit, list) else str(limit)
    return [(field, keyword or "unwanted", text[:500])]


def _of_nearest_member(error: Any) -> list[Problem]:
    """The problems of the member of a union that was most likely meant."""
    members: dict[int, list[Any]] = {}
    for one in error.context:
        members.setdefault(one.relative_schema_path[0] if one.relative_schema_path else -1, []).append(one)

    def distance(errors: list[Any]) -> tuple[bool, bool, bool, int]:
        return (
            any(one.validator_value == "null" for one in errors),
            any(one.validator == "type" and not one.relative_path for one in errors),
            any(one.validator in ("const", "enum") and len(one.relative_path) < 2 for one in errors),
            len(errors),
        )

    nearest = min(members.values(), key=distance)
    found = [problem for one in nearest for problem in _explained(one)]
    if len(members) > 1:  # other members have other constants
        return [(name, "choice" if word == "const" else word, limit) for name, word, limit in found]
    return found


if __name__ == "__main__":
    _answer_parent()
