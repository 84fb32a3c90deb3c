"""A task's audit trail, in the reader's language."""

import re
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from django.utils.translation import gettext as _

from humantasks.access.names import Named, assignee_names, person_name, users_in
from humantasks.languages import moment_in_words
from humantasks.models import Action, Outcome, Priority, TaskEvent, how_it_lost
from humantasks.outcomes import label_of
from humantasks.pages.rows import PRIORITIES

Facts = dict[str, Any]

_EDIT = re.compile(r"Edited the call\. Proposal .* replaces this one\.")  # as `agents.edits` words it


def people_in(events: Sequence[TaskEvent]) -> Iterator[Named]:
    for event in events:
        facts = event.facts or {}
        yield from [(event.actor, event.actor_key), _acted_for(event)]
        yield (facts.get("name", ""), facts.get("key", ""))
        yield from users_in([*facts.get("to", []), *facts.get("before", [])])


def entries(events: Sequence[TaskEvent], was_replaced: bool) -> list[dict[str, Any]]:
    found = []
    for event in events:
        text, comment = sentence(event), event.comment
        if was_replaced and event.action == Action.CANCELLED:
            text = _("Bide closed the task, since the edited proposal replaces it.")
        elif was_replaced and event == events[-2] and _EDIT.fullmatch(comment):
            text, comment = _("%(name)s edited the call.") % {"name": _actor(event)}, ""
        found.append({"text": text, "at": event.at, "comment": comment})
    return found


def _acted_for(event: TaskEvent) -> Named:
    facts = event.facts or {}
    return facts.get("on_behalf_of", ""), facts.get("behalf_key", "")


def _actor(event: TaskEvent) -> str:
    name = person_name(event.actor, event.actor_key) or "Bide"
    if (other := _acted_for(event))[0]:
        return _("%(name)s (for %(other)s)") % {"name": name, "other": person_name(*other)}
    return name


def sentence(event: TaskEvent) -> str:
    """An entry in the reader's language. One from an earlier release has its details only in English."""
    name, facts = _actor(event), event.facts or {}
    if facts or not event.detail:
        try:
            wording, words = _wording(event.action, facts)
        except KeyError:
            pass
        else:
            return wording % {"name": name, **words}
    detail = re.sub(r"(?<!\S)(user|group):", "", event.detail)
    return f"{name} {event.get_action_display()} {detail}".strip()


def _wording(action: str, facts: Facts) -> tuple[str, Facts]:
    to = {"to": assignee_names(facts["to"])} if "to" in facts else {}
    other = {"other": person_name(facts["name"], facts["key"])} if "name" in facts else {}
    match action:
        case Action.OPENED if to:
            return _("Bide opened the task for %(to)s."), to
        case Action.REMINDED if to:
            return _("Bide sent a reminder to %(to)s."), to
        case Action.ESCALATED if to:
            return _("Bide escalated it to %(to)s."), to
        case Action.REASSIGNED if to:
            before = assignee_names(facts["before"])
            return _("%(name)s reassigned it from %(before)s to %(to)s."), to | {"before": before}
        case Action.DELEGATED if other:
            return _("%(name)s delegated it to %(other)s."), other
        case Action.RELEASED if other:
            return _("%(name)s released it back to %(other)s."), other
        case Action.PRIORITY_CHANGED:
            return _("%(name)s set it to “%(priority)s”."), {
                "priority": PRIORITIES[Priority(facts["priority"])]
            }
        case Action.DUE_CHANGED if facts["due"]:
            text = moment_in_words(datetime.fromisoformat(facts["due"]))
            return _("%(name)s changed the due date to %(due)s."), {"due": text}
        case Action.APPROVED | Action.REJECTED | Action.ANSWERED:
            return _vote(action, facts)
        case Action.EXPIRED | Action.CANCELLED:
            return _closing(action, facts)
    plain: dict[str, str] = {
        Action.CLAIMED: _("%(name)s claimed it."),
        Action.STARTED: _("%(name)s started work."),
        Action.RELEASED: _("%(name)s released it."),
        Action.COMMENTED: _("%(name)s commented."),
        Action.DUE_CHANGED: _("%(name)s removed the due date."),
        Action.REWORDED: _("A deploy has reworded this task to:"),
    }
    return plain[action], {}


def _vote(action: str, facts: Facts) -> tuple[str, Facts]:
    words = {"via": facts.get("via") or ""}
    if action == Action.ANSWERED:
        wording, words["outcome"] = _("%(name)s answered “%(outcome)s”."), label_of(facts["outcome"])
    elif action == Action.REJECTED:
        wording = _("%(name)s rejected.")
    elif facts.get("count"):
        wording = _("%(name)s approved (%(approvals)s of %(quorum)s).")
        words["approvals"], words["quorum"] = facts["count"]
    else:
        wording = _("%(name)s approved.")
    channels = {
        "": "",
        "a link": _("The answer came through a link."),
        "the command line": _("The answer came from the command line."),
    }
    channel = channels.get(words["via"], _("The answer came through %(via)s."))
    return f"{wording} {channel}".strip(), words


def _closing(action: str, facts: Facts) -> tuple[str, Facts]:
    if facts.get("lost_to"):
        return _("Bide closed it as cancelled, because %(why)s."), {"why": how_it_lost(facts["lost_to"])}
    if action == Action.CANCELLED:
        return _("Bide closed it as cancelled."), {}
    outcome = facts.get("outcome") or ""
    usual: dict[str, str] = {
        "": _("Bide closed it as expired."),
        Outcome.APPROVED: _("Bide closed it as expired, and approved by default."),
        Outcome.REJECTED: _("Bide closed it as expired, and rejected by default."),
    }
    if outcome in usual:
        return usual[outcome], {}
    return _("Bide closed it as expired, with “%(outcome)s” by default."), {"outcome": label_of(outcome)}
