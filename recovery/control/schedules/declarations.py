"""Schedules declared in code. `schedule` can be called before Django is set up."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from recovery.base.durations import Duration
from recovery.control.schedules.timetable import Timetable
from recovery.errors import Invalid
from recovery.runs.definitions import Flow, find_flow
from recovery.values import canonical, checked_text, shown, shown_text
from recovery.values.secrets import MASK

SCHEDULED_AT = "scheduled_at"  # a flow with this parameter is told the time that it was started for

DECLARED: dict[tuple[str, str], "Declared"] = {}


@dataclass(frozen=True)
class Declared:
    module: str
    fields: dict[str, Any]


def checked_fields(
    flow: Flow[..., Any] | str,
    input: Any,
    timetable: Timetable,
    overlap: str,
    catch_up: str,
    earlier: str = "{}",
) -> dict[str, Any]:
    """A schedule's columns, from a form. `earlier` is the saved input that the form showed."""
    found = find_flow(flow)
    fields = _fields(found, _edited(found, input, earlier), timetable, overlap, catch_up)
    return stored_fields(fields | {"input": fields["input"].as_typed(input)})


def stored_fields(fields: dict[str, Any]) -> dict[str, Any]:
    """The fields with the input as stored text. Encrypting it needs Django's settings, so it is done last."""
    return fields | {"input": fields["input"].text}


def _edited(flow: Flow[..., Any], input: Any, earlier: str) -> Any:
    """The edited input. An argument left as the form showed it keeps its hidden parts, such as a secret."""
    if not isinstance(input, Mapping) or shown_text(earlier) == earlier:
        return input
    before = shown(earlier)
    try:
        whole = flow.input.decode(earlier, "input")
    except Invalid:  # it was another flow's, or the flow has changed
        whole = {}
    edited = {}
    for name, given in input.items():
        text = canonical(given, "input")
        if name in whole and text == canonical(before.get(name), "input"):
            given = whole[name]
        elif MASK in canonical(before.get(name), "input") and MASK[:3] in text:
            raise Invalid(
                "input", f"{name} holds a masked secret: type the secret again in place of the stars"
            )
        edited[name] = given
    return edited


def _fields(
    found: Flow[..., Any], input: Any, timetable: Timetable, overlap: str, catch_up: str
) -> dict[str, Any]:
    timing = timing_fields(timetable, overlap, catch_up)
    if SCHEDULED_AT in found.signature.parameters and isinstance(input, Mapping | None):
        input = {**(input or {}), SCHEDULED_AT: datetime.fromtimestamp(0, UTC)}
    return {"flow": found.name, "input": found.prepare_input(input), **timing}


def timing_fields(timetable: Timetable, overlap: str, catch_up: str) -> dict[str, Any]:
    """The columns that say when it starts a run. They can be checked without its flow."""
    if overlap not in ("skip", "allow", "cancel"):
        raise Invalid("overlap", "choose skip, allow or cancel")
    if catch_up not in ("latest", "all", "none"):
        raise Invalid("catch_up", "choose latest, all or none")
    if catch_up == "all" and overlap != "allow":
        raise Invalid("catch_up", "a run for each missed time needs overlapping runs to be allowed")
    return {"overlap": overlap, "catch_up": catch_up, **vars(timetable)}


def schedule(
    flow: Flow[..., Any],
    input: Mapping[str, Any] | None = None,
    *,
    cron: str | None = None,
    every: Duration | None = None,
    time_zone: str = "UTC",
    overlap: Literal["skip", "allow", "cancel"] = "skip",
    catch_up: Literal["latest", "all", "none"] = "latest",
    name: str | None = None,
    workspace: str = "default",
) -> None:
    """Start a flow on a cron line or at an interval. Call it at the top level of a module in BIDE_FLOWS."""
    fields = _fields(find_flow(flow), input, Timetable.read(cron, every, time_zone), overlap, catch_up)
    key = (workspace, checked_text(name or fields["flow"], "name", 200))
    caller = sys._getframe(1).f_globals["__name__"]  # inspect.stack would search every loaded module
    if DECLARED.setdefault(key, Declared(caller, fields)).fields != fields:
        raise Invalid("name", f"two schedules are named {key[1]}: give one another name")
