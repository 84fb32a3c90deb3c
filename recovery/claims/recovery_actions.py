"""Recovery actions: where an unknown outcome, or a run that cannot go on, waits for an operator."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import F, QuerySet
from django.utils import timezone

from recovery.base.transactions import transition
from recovery.errors import Conflict, Invalid, storable
from recovery.models import ActionState, Evidence, RecoveryAction, Run
from recovery.values import JSON, Codec, checked_text

ACTION_KINDS: dict[str, "ActionKind"] = {}


def lock_run(action: RecoveryAction) -> None:
    if action.run_id:
        Run.objects.select_for_update(no_key=True).only("id").get(id=action.run_id)


@dataclass(frozen=True)
class ActionKind:
    """A kind of recovery action.

    `resolutions` maps each name to what it means. `apply(action, resolution, result)` makes the
    transition, after `lock(action)` has locked the subject's rows. Whoever opens, closes or adds
    evidence holds those locks too. `reworded(action)` gives the meanings that differ as things stand.
    """

    name: str
    resolutions: Mapping[str, str]
    apply: Callable[[RecoveryAction, str, Any], None]
    lock: Callable[[RecoveryAction], object] = lock_run
    takes_result: Iterable[str] = ()
    holds_run: bool = False  # the whole run stays blocked while one is open, and it closes when the run ends
    private_evidence: bool = False  # only admins may read it
    reworded: Callable[[RecoveryAction], Mapping[str, str]] = lambda action: {}
    result_codec: Callable[[RecoveryAction], Codec] = lambda action: JSON

    def __post_init__(self) -> None:
        ACTION_KINDS[self.name] = self

    def open(
        self,
        subject: object,
        reason: str,
        *,
        workspace: str,
        run_id: UUID | None = None,
        only: Iterable[str] | None = None,
    ) -> RecoveryAction:
        """Open an action for the subject. If one of this kind is open already, it keeps its first reason."""
        return RecoveryAction.objects.get_or_create(
            kind=self.name,
            subject=str(subject),
            state=ActionState.OPEN,
            defaults={
                "workspace_id": workspace,
                "run_id": run_id,
                "reason": storable(reason),
                "resolutions": list(only or self.resolutions),
            },
        )[0]

    def close(self, subject: object, resolution: str) -> None:
        """Close the subject's action without applying it: it is moot, as when its run is cancelled."""
        _resolve(_open(subject).filter(kind=self.name), resolution, "", "")


def choices(action: RecoveryAction) -> dict[str, str]:
    """What each of its resolutions would do now."""
    kind = ACTION_KINDS.get(action.kind)
    meanings = {**kind.resolutions, **kind.reworded(action)} if kind else {}
    return {name: meanings.get(name, name) for name in action.resolutions}


def evidence_for(action: RecoveryAction, *, admin: bool) -> QuerySet[Evidence]:
    private = [] if admin else [name for name, kind in ACTION_KINDS.items() if kind.private_evidence]
    # A subject can have actions of several kinds, which share its evidence.
    return action.evidence.none() if action.kind in private else action.evidence.exclude(kind__in=private)


def add_evidence(subject: object, kind: str, data: Mapping[str, Any], *, workspace: str) -> None:
    """Save evidence. An open action's version rises, so that nobody resolves it without having seen this."""
    Evidence.objects.create(
        workspace_id=workspace, subject=str(subject), kind=kind, data=json.dumps(data, default=str)
    )
    _open(subject).update(version=F("version") + 1)


@transition
def resolve(
    action_id: UUID, resolution: str, *, version: int, by: str, result: Any = None, note: str = ""
) -> RecoveryAction:
    checked_text(note, "note", 10_000, blank=True)
    action = RecoveryAction.objects.get(id=action_id)
    kind = ACTION_KINDS[action.kind]
    if resolution not in action.resolutions:
        raise Invalid("resolution", f"choose one of {', '.join(action.resolutions)}")
    kind.lock(action)
    won = _resolve(_open(action.subject).filter(id=action_id, version=version), resolution, by, note)
    action.refresh_from_db()
    if won:
        action.meaning = choices(action)[resolution]
        kind.apply(action, resolution, result)
        return action
    if action.state == ActionState.OPEN:
        raise Conflict(
            f"This action is at version {action.version}, not {version}. Read its evidence again.",
            version=action.version,
        )
    raise Conflict(
        f"This action was already resolved as {action.resolution} by {action.resolved_by or 'Bide'}.",
        winner={"resolution": action.resolution, "by": action.resolved_by or None},
    )


def _open(subject: object) -> QuerySet[RecoveryAction]:
    return RecoveryAction.objects.filter(subject=str(subject), state=ActionState.OPEN)


def _resolve(actions: QuerySet[RecoveryAction], resolution: str, by: str, note: str) -> int:
    return actions.update(
        state=ActionState.RESOLVED,
        version=F("version") + 1,
        resolution=resolution,
        resolved_by=by,
        resolved_at=timezone.now(),
        note=note,
    )
