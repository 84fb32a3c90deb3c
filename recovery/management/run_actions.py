"""A run's recovery actions at the command line: listing the open ones, and resolving one."""

from typing import Any
from uuid import UUID

from recovery.claims import recovery_actions
from recovery.claims.recovery_actions import ACTION_KINDS
from recovery.control import reports
from recovery.errors import Conflict, Invalid, NotFound
from recovery.ids import parse_id
from recovery.management.verbs import plain, read_json
from recovery.models import RecoveryAction, Run
from recovery.runs.causes import open_actions
from recovery.values import shown

_MOST_ACTIONS, _MOST_EVIDENCE, _EVIDENCE_LENGTH = 10, 3, 1000


def actions_of(run_id: UUID) -> list[RecoveryAction]:
    return list(open_actions().filter(run_id=run_id)[:_MOST_ACTIONS])


def action_lines(action: RecoveryAction) -> list[str]:
    """The action, its latest evidence, and a command for each choice, which holds for this version alone."""
    lines = [f"Recovery action: {action.title}. {action.reason}"]
    for item in list(action.evidence.reverse()[:_MOST_EVIDENCE])[::-1]:
        facts = plain(shown(item.data))
        cut = "… (the admin has the rest)" if facts[_EVIDENCE_LENGTH:] else ""
        lines.append(f"  Evidence ({item.kind}): {facts[:_EVIDENCE_LENGTH]}{cut}")
    for name, meaning in recovery_actions.choices(action).items():
        result = " --result JSON" if _takes_result(action, name) else ""
        pinned = f"--action {action.id} --at-version {action.version}"
        lines += [f"  {meaning}", f"    bide runs resolve {action.run_id} {name} {pinned}{result}"]
    return [plain(line) for line in lines]


def resolve_action(run: Run, resolution: str, *, by: str, given: dict[str, Any]) -> str:
    """Returns what to tell the operator. `given` has the command's options."""
    action = _chosen(run, given["action"])
    is_unused = resolution in action.resolutions and not _takes_result(action, resolution)
    if given["result"] is not None and is_unused:
        raise Invalid("result", f"{resolution} would not use a result: leave it out, or choose another")
    version = action.version if given["at_version"] is None else given["at_version"]
    result = read_json(given["result"], "result")
    return reports.resolved(
        recovery_actions.resolve(
            action.id, resolution, version=version, by=by, result=result, note=given["note"]
        )
    )


def _takes_result(action: RecoveryAction, resolution: str) -> bool:
    return action.kind in ACTION_KINDS and resolution in ACTION_KINDS[action.kind].takes_result


def _chosen(run: Run, action_id: str | None) -> RecoveryAction:
    if action_id is not None:
        if named := run.actions.filter(id=parse_id(action_id, "recovery action")).first():
            return named
        raise NotFound(f"The run {run} has no such recovery action. `bide runs show` lists its open ones.")
    found = actions_of(run.id)
    if not found:
        raise Conflict(f"The run {run} has no open recovery action. Its status is {run.status}.")
    if found[1:]:
        raise Invalid("action", "this run has several open: add --action, as `bide runs show` gives it")
    return found[0]
