"""Effects that succeeded in work which the flow has cancelled, and whose results it has not taken."""

import json
from asyncio import TaskGroup
from collections.abc import Callable, Iterable, Sequence
from typing import Any
from uuid import UUID

from recovery.base.compat import group_has_aborted, group_has_ended
from recovery.claims.recovery_actions import ActionKind
from recovery.models import Call, Evidence, RecoveryAction
from recovery.runs.blocks import FAIL, retry_or_fail
from recovery.runs.halts import Diverged
from recovery.runs.history import Record


class DroppedEffects:
    """One pass's, by the task whose result would give them to the flow. Any other holder never does."""

    def __init__(self) -> None:
        self._held: dict[object, list[Record]] = {}
        self._groups: dict[TaskGroup, list[Callable[[], None]]] = {}

    def __contains__(self, holder: object) -> bool:
        return holder in self._held

    def add(self, holder: object, effects: Iterable[Record]) -> None:
        if effects := list(effects):
            self._held.setdefault(holder, []).extend(effects)

    def take(self, holder: object) -> list[Record]:
        return self._held.pop(holder, [])

    def if_aborted(self, group: TaskGroup, drop: Callable[[], None]) -> None:
        """A group that aborts tells its finished tasks nothing, so `found` does."""
        self._groups.setdefault(group, []).append(drop)

    def found(self) -> list[Record]:
        for group in list(self._groups):
            if group_has_aborted(group):
                for drop in self._groups.pop(group):
                    drop()
            elif group_has_ended(group):
                del self._groups[group]
        return list({effect: None for effects in self._held.values() for effect in effects})


def dropped_effects_halt(effects: Sequence[Record], instead: str) -> Diverged:
    first, more = effects[0], f" and {len(effects) - 1:,} more" * (len(effects) > 1)
    reason = (
        f"The {first.kind} {first}{more} succeeded, but the flow {instead} without its result. "
        "It had cancelled that work, as a timeout or a TaskGroup does, so it may take it for not done."
    )
    facts = {"succeeded": {str(effect.id): str(effect) for effect in effects}, "instead": instead}
    return Diverged(reason, DROPPED_EFFECT, first.id, facts)


def excused_in(run_id: UUID) -> set[str]:
    """The ids of the effects that an operator has let the run go on without."""
    actions = RecoveryAction.objects.filter(run_id=run_id, kind=DROPPED_EFFECT.name, resolution="go_on")
    subjects = set(actions.values_list("subject", flat=True))
    shown = Evidence.objects.filter(subject__in=subjects, kind=DROPPED_EFFECT.name)
    return subjects.union(*(json.loads(one.data)["succeeded"] for one in shown))


def _apply_resolution(action: RecoveryAction, resolution: str, result: Any) -> None:
    if resolution == "go_on" and action.run_id:  # an exported history has only this mark
        Call.objects.filter(id__in=excused_in(action.run_id)).update(skippable=True)
    retry_or_fail(action, resolution, result)


DROPPED_EFFECT = ActionKind(
    "dropped_effect",
    {
        "retry": "Code that takes the result is deployed. Replay it.",
        "go_on": "Go on without the result. The flow may do the same thing another way, such as pay again.",
        **FAIL,
    },
    _apply_resolution,
    holds_run=True,
)
