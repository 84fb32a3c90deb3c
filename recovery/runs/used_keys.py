"""What to tell somebody who started a run with a key that already had one."""

from collections.abc import Mapping
from typing import Any

from recovery.base.durations import format_moment
from recovery.models import Run
from recovery.runs.definitions import Flow, find_flow
from recovery.values.differences import same


def used_key_notice(
    run: Run,
    input: Mapping[str, Any] | None,
    labels: Mapping[str, str] | None = None,
    priority: int | None = None,
    *,
    may_read: bool = True,
) -> str:
    """Unless they `may_read` the run's input, they are not told whether theirs equals it."""
    said = [
        f"No run was started: the key {run.key} already belongs to this one, "
        f"from {format_moment(run.created_at)}."
    ]
    changed = _changed_arguments(run, input) if may_read and not run.erased_at else None
    if changed is None:
        said.append("Your input was not used.")
    elif changed:
        said.append(f"Your input differs from this run's in {', '.join(changed)}, and was not used.")
    else:
        said.append("It has the same input.")
    if labels and labels != run.labels:
        said.append("Your labels were not used.")
    if priority not in (None, run.priority):
        said.append("Your priority was not used.")
    return " ".join([*said, "For a new run, give another key or none."])


def _changed_arguments(run: Run, input: Mapping[str, Any] | None) -> list[str] | None:
    """None if the two cannot be compared."""
    flow = find_flow(run.flow)
    try:
        old, new = _arguments(flow, run.input), _arguments(flow, flow.encode_input(input))
    except Exception:  # the flow has changed since, and a validator of the user's may raise anything
        return None
    return [name for name in old | new if not (name in old and name in new and same(old[name], new[name]))]


def _arguments(flow: Flow[..., Any], text: str) -> dict[str, Any]:
    """With the defaults, since a form sends those and a script leaves them out."""
    parameters = flow.signature.parameters.values()
    defaults = {one.name: one.default for one in parameters if one.default is not one.empty}
    return defaults | dict(flow.input.decode(text, "input"))
