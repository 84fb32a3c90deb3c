"""`bide.publish` and `bide.stream`: what a run shows its clients while it runs."""

from typing import Any

from recovery.errors import TooLarge
from recovery.runs.attempt_outputs import OUTPUTS
from recovery.runs.body_outputs import write_from_body
from recovery.runs.branch import current_branch
from recovery.runs.context import in_flow
from recovery.runs.monitor import unmonitored
from recovery.runs.output_store import MAX_VALUE, Write
from recovery.runs.twins import instant
from recovery.values import JSON, checked_text, shown_text


@instant
def publish(key: str, value: Any) -> None:
    """Set one key of the run's state, from a flow or a step. Outside a run it does nothing."""
    _write(False, checked_text(key, "key"), value, "value")


@instant
def stream(name: str, item: Any) -> None:
    """Add an item to one of the run's streams, from a flow or a step. Outside a run it does nothing."""
    _write(True, checked_text(name, "name"), item, "item")


@unmonitored
def _write(is_item: bool, name: str, value: Any, field: str) -> None:
    text = shown_text(JSON.prepare(value, field).plain)  # so a secret is never saved, only its mask
    if len(text.encode()) > MAX_VALUE:
        raise TooLarge(field, f"it can be at most {MAX_VALUE // 1024} KiB as JSON")
    if in_flow():
        write_from_body(current_branch(name), Write(is_item, name, text))
    elif outputs := OUTPUTS.get():
        outputs.add(Write(is_item, name, text))
