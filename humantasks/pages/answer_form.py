"""The answer form, which the inbox and resume links share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from zoneinfo import ZoneInfo

from django.http import HttpRequest, QueryDict
from django.utils import timezone

from humantasks.access.permissions import Person
from humantasks.forms import fields
from humantasks.forms.layout import as_text, layout
from humantasks.forms.values import checked_values
from humantasks.kinds import Submission, kind_of
from humantasks.models import Outcome, Task
from humantasks.tasks import drafts
from humantasks.tasks.completion import BeingDecided, decide
from recovery.auth.access import User
from recovery.errors import BideError, Invalid
from recovery.values import shown


def browser_time_zone(request: HttpRequest) -> AbstractContextManager[None]:
    """Activate the time zone that the page's script posted, in which the form's times were typed."""
    try:
        return timezone.override(ZoneInfo(request.POST.get("zone", "")))
    except (LookupError, ValueError, OSError):
        return timezone.override(None)


class AnswerForm:
    """One person's input for a task, with its validation errors."""

    def __init__(self, task: Task, draft: dict[str, Any] | None = None) -> None:
        self.task = task
        self.layout = layout(schema) if (schema := task.schema) else None
        self.typed: Any = (draft or {}).get("values")
        self.comment: str = (draft or {}).get("comment", "")
        self.errors: dict[str, str] = {}
        self.refusal = ""
        self.may_be_sent_again = False
        self._edited_list = ""

    def take(self, request: HttpRequest | QueryDict) -> None:
        data = request if isinstance(request, QueryDict) else request.POST
        self.typed = fields.posted(self.layout, data, drop_empty="outcome" in data) if self.layout else {}
        self.comment = str(data.get("comment", "")).replace("\r\n", "\n").strip()
        self._edited_list = str(data.get("add") or str(data.get("remove", "")).rpartition(".")[0])

    def save_draft(self, user: User) -> None:
        drafts.save_draft(self.task, user, self.typed, self.comment)

    def submit(self, data: QueryDict, identify: Callable[[Task], Person], via: str = "") -> int:
        """Submit the answer and return an HTTP status. Any status but 200 also sets `refusal`."""
        outcome = str(data.get("outcome", ""))
        extra = {name: data[name] for name in kind_of(self.task).extra_fields if name in data}
        try:
            values = self._values()
            if self.errors and outcome == Outcome.REJECTED:  # a half-filled form does not stop a no
                self.errors, values = {}, None
            if self.errors and self.task.is_open:
                self.refusal = "Correct the marked fields."
                return Invalid.status
            self.errors = {}
            decide(self.task, identify, Submission(outcome, values, self.comment, extra, via))
        except BideError as error:
            self.refusal, self.may_be_sent_again = str(error), isinstance(error, BeingDecided)
            return error.status
        return 200

    def _values(self) -> Any:
        if self.layout is None:
            return None
        values = fields.read(self.layout, self.typed, self.errors)
        try:
            checked_values(self.task.choices["approved"], values)
        except Invalid as error:
            for problem in error.extra["errors"]:
                self.errors.setdefault(problem["field"], problem["message"])
        return values

    def context(self) -> dict[str, Any]:
        form = fields.bound(self.layout, self.typed) if self.layout else None
        for one in form.walk() if form and self._edited_list else ():
            if (
                one.name == self._edited_list and one.fields
            ):  # the page was drawn again: carry on where they were
                next(box for box in one.fields[-1].walk() if not box.fields).focus = True
        return {
            "form": form,
            "mistakes": fields.attach_errors(form, self.errors) if form else [],
            "comment": self.comment,
            "refusal": self.refusal,
        }

    def votes(self) -> list[dict[str, Any]]:
        """The answers given so far, with their values as labelled lines."""
        found = []
        for vote in self.task.wait.votes.all():
            answer = shown(vote.answer)
            values = answer["values"]
            lines = (
                fields.labelled_lines(self.layout, values)
                if self.layout
                else ((name, as_text(value)) for name, value in values.items())
            )
            found.append({"vote": vote, "comment": answer["comment"], "lines": list(lines)})
        return found
