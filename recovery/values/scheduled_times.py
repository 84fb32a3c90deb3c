"""Putting a time, with its zone, into a saved input. It needs no annotation, and runs none of users' code."""

import json
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from recovery.values.numbers import dump_json, parse_json
from recovery.values.saved_text import Saved
from recovery.values.scalars import FORMS


def with_moment(text: str, name: str, moment: datetime, zone: str) -> str:
    """The saved input with this time as the argument `name`, if it has that argument."""
    saved = Saved.read(text)
    plain = parse_json(saved.plain)
    if name not in plain:
        return text
    local = moment.astimezone(ZoneInfo(zone))
    plain[name] = local.isoformat()
    if zone == "UTC" and not saved.corrections:
        return dump_json(plain)
    notes = {"value": ["edit", []]} | json.loads(saved.corrections or "{}")
    if "pin" in notes:
        notes["pin"] = _pin_without(notes["pin"], name)
    *head, items = notes["value"]
    earlier = dict(items).get(name)
    correction = ["zone", zone] if head == ["edit"] else _like(earlier, local)
    notes["value"] = [*head, list((dict(items) | {name: correction}).items())]
    return Saved(dump_json(plain), json.dumps(notes), saved.confidential).text


def _pin_without(pin: Any, name: str) -> Any:
    """The pin of every other argument."""
    pins = pin[1] if pin[0] == "edit" else [[key, ["like", whole]] for key, whole in pin[1][2]]
    return ["edit", [one for one in pins if one[0] != name]]


def _like(earlier: Any, moment: datetime) -> Any:
    """The time as the type of the correction that it replaces."""
    match earlier:
        case ["exact", "datetime", _]:
            return ["exact", "datetime", FORMS[datetime][0](moment)]
        case ["exact", "date", _]:
            return ["exact", "date", moment.date().isoformat()]
    return moment.isoformat()
