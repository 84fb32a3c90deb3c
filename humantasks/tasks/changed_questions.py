"""Detecting that a replay asks something other than its task showed, which the answer does not cover."""

import difflib
import json
from collections.abc import Iterable
from functools import lru_cache
from typing import Any
from uuid import UUID

from humantasks.forms.schemas import Form, saved_form
from humantasks.models import Action, BareWait, Task
from humantasks.tasks.audit import record as audit
from humantasks.tasks.outcome_terms import Outcomes, forms_by_outcome
from recovery.claims.recovery_actions import ActionKind, add_evidence
from recovery.errors import Invalid, storable
from recovery.models import Origin, RecoveryAction, Run
from recovery.runs.extension import FAIL, Diverged, FlowPass, Record, replace_wait, retry_or_fail, set_shown
from recovery.values import digest

Wording = dict[str, str]  # each part of what a task shows, beyond the title that its call's digest covers

MAX_DETAILS = 100_000
_ANY = "any"  # in place of a digest: an operator has said that the wording does not matter
_MOST_LINES = 40


def wording_of(details: Any, form: Form | None, outcomes: Outcomes | None = None) -> Wording:
    """The details and form that a task would show. Never raises: `open_task` refuses a bad form."""
    try:
        forms = forms_by_outcome(form, outcomes).items()
        schema = _schema(form) if outcomes is None else _listed((name, _schema(one)) for name, one in forms)
    except Invalid as error:
        schema = str(error)
    return {"details": str(details), "form": schema}


def _schema(form: Form | None) -> str:
    return _model_schema(form) if isinstance(form, type) else _comparable(saved_form(form)[0])


def _listed(schemas: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"Outcome {name}: {schema or 'no form'}" for name, schema in sorted(schemas))


@lru_cache(maxsize=256)
def _model_schema(model: type) -> str:
    return _comparable(saved_form(model)[0])


def _comparable(schema: str) -> str:
    return schema and json.dumps(json.loads(schema), sort_keys=True, indent=1, ensure_ascii=False)


def digest_of(wording: Wording) -> str:
    return digest(json.dumps(wording))


def check_wording(now: Wording, wait: Record) -> None:
    """Block the run if the flow has drifted or a step was replaced. Record a mere rewording, and go on."""
    if wait.shown == _ANY:
        return
    flow = FlowPass("A task")
    asked = flow.query_or(lambda: _question(flow.lease.run_id, wait), None)
    # With no task left to compare with, only the digest tells. Release 0.1 kept none.
    then = _shown_by(asked) if asked else dict.fromkeys(now if wait.shown else (), "(no longer stored)")
    changed = [part for part, text in then.items() if text != now[part]]
    names = " and ".join(changed)
    both = {
        "changes": [line for part in changed for line in _diff(then[part], now[part])][:_MOST_LINES],
        "the_task_showed": {part: then[part] for part in changed},
        "the_flow_now_gives": {part: now[part] for part in changed},
        "digest": digest_of(now),
    }
    replaced, drift = (flow.replaced_steps(wait), flow.drift(wait)) if changed else ("", "")
    if replaced or drift:
        earlier = RecoveryAction.objects.filter(run_id=flow.lease.run_id, kind=CHANGED_QUESTION.name)
        offered = [*(["retry"] if replaced else []), *_ALWAYS_OFFERED]
        if drift and flow.query_or(earlier.exists, False):
            offered.append("ignore_changes")
        reason = f"On replay, the {names} of the {wait.kind} {wait} differed from what its task showed."
        said = " ".join(filter(None, (reason, replaced, drift)))
        flow.block(Diverged(said, CHANGED_QUESTION, wait.id, both, offered))

    def keep_both() -> None:
        if changed:
            add_evidence(wait.id, CHANGED_QUESTION.name, both, workspace=flow.lease.workspace)
        if changed and isinstance(asked, Task) and asked.wait_id == wait.id:
            new = "\n\n".join(now[part] or f"(no {part})" for part in changed)
            audit(
                asked,
                Action.REWORDED,
                detail=f"the {names} to:",
                comment=storable(new, 2 * MAX_DETAILS),
                parts=changed,
            )

    flow.accept_shown(wait, digest_of(now), keep_both)
    if changed:
        message = f"A deploy reworded the {names} of {wait} after its task opened. The task has both."
        flow.warn("reworded", message)


def _question(run_id: Any, wait: Record) -> Task | BareWait | None:
    """Find a wait's task. A fork copies an answer without its task, so source runs are searched too."""
    same = {"wait__branch": wait.branch, "wait__name": wait.name, "wait__count": wait.count}
    while run_id:
        for model in (Task, BareWait):
            if found := model.objects.filter(wait__run_id=run_id, **same).first():
                return found
        run_id = Run.objects.filter(id=run_id, origin=Origin.FORK).values_list("source_id", flat=True).first()
    return None


def _shown_by(asked: Task | BareWait) -> Wording:
    details = {"details": asked.details} if isinstance(asked, Task) else {}
    forms = ((name, _comparable(choice.form)) for name, choice in asked.choices.items())
    return details | {"form": _listed(forms) if asked.outcomes else _comparable(asked.form)}


def _diff(then: str, now: str) -> list[str]:
    lines = difflib.unified_diff(then.splitlines()[:2000], now.splitlines()[:2000], n=0, lineterm="")
    return [line[:300] for line in list(lines)[2:] if not line.startswith("@@")]


def _decide(action: RecoveryAction, resolution: str, result: Any) -> None:
    wait_id = UUID(action.subject)
    if resolution == "ask_again":
        replace_wait(wait_id, "asked again")
    elif resolution == "go_on":  # only for the version that the operator has read
        set_shown(wait_id, json.loads(action.evidence.latest("at").data)["digest"])
    elif resolution == "ignore_changes":
        set_shown(wait_id, _ANY)
    for task in Task.objects.filter(wait_id=wait_id):
        said = CHANGED_QUESTION.resolutions[resolution]
        note = f"The flow came to other details or another form. {action.resolved_by} chose: {said}"
        audit(task, Action.COMMENTED, comment=note)
    retry_or_fail(action, resolution, result)


CHANGED_QUESTION = ActionKind(
    "changed_question",
    {
        "retry": "The step has its old name again. Replay it.",
        "ask_again": "Ask again, with what the flow now gives. The earlier answer no longer counts.",
        "go_on": "Go on: the answer counts for what the flow now gives too.",
        "ignore_changes": "It changes at each replay. Go on, and let the answer count whatever it comes to.",
        **FAIL,
    },
    _decide,
    holds_run=True,
    private_evidence=True,  # a task's details are not for every viewer
)
_ALWAYS_OFFERED = ["ask_again", "go_on", "fail"]
