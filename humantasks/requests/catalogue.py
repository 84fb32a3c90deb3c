"""The flows that can be requested, and by whom."""

import inspect
from dataclasses import dataclass
from typing import Any

from django.utils.translation import gettext

from humantasks.access.assignees import names_of, parse_assignees
from humantasks.requests.start_forms import StartForm, start_form
from humantasks.templatetags.bide_tasks import process
from recovery.auth.access import User, workspaces
from recovery.errors import Invalid
from recovery.models import Role
from recovery.runs.extension import FLOWS, Flow


@dataclass(frozen=True)
class Requestable:
    flow: Flow[..., Any]
    requesters: frozenset[str]
    form: StartForm

    @classmethod
    def of(cls, flow: Flow[..., Any]) -> "Requestable":
        """Raises `Invalid` if the flow's `requesters` is malformed, or its signature cannot be drawn."""
        return cls(flow, frozenset(parse_assignees(flow.requesters or (), "requesters")), start_form(flow))

    @property
    def name(self) -> str:
        """For templates, which would call `flow`."""
        return self.flow.name

    @property
    def title(self) -> str:
        return process(self.flow.name)

    @property
    def description(self) -> str:
        text = inspect.cleandoc(self.flow.function.__doc__ or "")
        return text and gettext(text)


def with_requesters() -> list[Flow[..., Any]]:
    return [flow for flow in FLOWS.values() if flow.requesters is not None and not flow.internal]


def offered_to(user: User) -> dict[str, Requestable]:
    """What the user may request now, by name. As with a task, a superuser could join any group."""
    if not workspaces(user, Role.MEMBER):
        return {}
    names, offered = set(names_of(user)), {}
    for flow in with_requesters():
        try:
            one = Requestable.of(flow)
        except Invalid:  # a system check reports it
            continue
        if user.is_superuser or names & one.requesters:
            offered[flow.name] = one
    return offered
