"""The system check of the flows that have `requesters`."""

from collections.abc import Iterator
from typing import Any

from django.core.checks import CheckMessage, Error, Warning, register

from humantasks.forms.layout import FormPart, layout
from humantasks.requests.catalogue import Requestable, with_requesters
from recovery.errors import Invalid


@register("bide")
def check_start_forms(**_: Any) -> list[CheckMessage]:
    found: list[CheckMessage] = []
    for flow in with_requesters():
        try:
            schema = Requestable.of(flow).form.schema
        except Invalid as error:
            found.append(Error(f"The flow {flow.name} cannot be requested. {error}", id="bide.E020"))
            continue
        if boxes := ", ".join(dict.fromkeys(_json_boxes(layout(schema), "") if schema else ())):
            text = f"The start form of the flow {flow.name} would ask for JSON in: {boxes}."
            found.append(Warning(text, hint="Give each one type, or a pydantic model.", id="bide.W020"))
    return found


def _json_boxes(part: FormPart, path: str) -> Iterator[str]:
    if part.control == "json":
        yield path
    for name, one in part.parts.items():
        yield from _json_boxes(one, f"{path}.{name}".lstrip("."))
    if part.item:
        yield from _json_boxes(part.item, path)
