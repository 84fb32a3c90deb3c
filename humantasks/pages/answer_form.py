"""The answer form, which the inbox and resume links share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cache, partial
from typing import Any
from zoneinfo import ZoneInfo

from django.contrib import messages
from django.http import HttpRequest, QueryDict
from django.utils import timezone
from django.utils.translation import gettext as _

from humantasks.access.permissions import Person, may_answer
from humantasks.forms.fields import ROOT
from humantasks.forms.form_input import FormInput
from humantasks.forms.lines import Line, lines_of
from humantasks.forms.parts import as_text
from humantasks.forms.schemas import opening_with
from humantasks.forms.secrets import without_secrets
from humantasks.forms.uploads import Uploader
from humantasks.forms.values import checked_values
from humantasks.kinds import Submission, kind_of
from humantasks.models import MAX_COMMENT, Task
from humantasks.outcomes import APPROVED, Choice, label_of
from humantasks.pages.files import attachments_of, file_url
from humantasks.tasks import attachments, drafts
from humantasks.tasks.completion import BeingDecided, decide
from recovery.auth.access import User
from recovery.errors import BideError, Invalid
from recovery.values import shown


def browser_time_zone(request: HttpRequest) -> AbstractContextManager[None]:
    """Activate the time zone that the page's script posted, in which the form's times were typed."""
    try:
        return timezone.override(ZoneInfo(request.POST.get("zone", "")))
    except (LookupError, ValueError, OSError):
        return timezone.override(timezone.get_current_timezone())


class AnswerForm:
    """One person's input for a task, with its validation errors. `link` is the secret that they came by."""

    def __init__(self, task: Task, draft: dict[str, Any] | None = None, *, link: str = "") -> None:
        self.task, self._link = task, link
        self.comment: str = (draft or {}).get("comment", "")
        self.refusal = self.notice = self._to_confirm = ""
        self.may_be_sent_again = False
        self._request: HttpRequest | None = None
        self._inputs: dict[str, FormInput] = {}
        typed, names = (draft or {}).get("values"), set[str]()
        for choice in task.choices.values():
            if (schema := choice.schema) and not choice.is_optional:
                own = typed if choice.name == self._main else (typed or {}).get(drafts.key_of(choice.name))
                schema = opening_with(schema, choice.initial) if choice.initial else schema
                form = self._inputs[choice.name] = FormInput(schema, own, offered=task.attachments)
                if names & form.layout.parts.keys():  # the forms share one page
                    form.root = f"{ROOT}-{choice.name}"
                names |= form.layout.parts.keys()

    @property
    def _main(self) -> str:
        """The outcome whose input is at the top of a draft."""
        with_forms = (name for name, choice in self.task.choices.items() if choice.form)
        return APPROVED if self.task.form else next(with_forms, "")

    @property
    def typed(self) -> dict[str, Any]:
        """What was typed into all the forms, as a draft keeps it."""
        typed = {name: form.typed for name, form in self._inputs.items() if form.typed is not None}
        main = typed.pop(self._main, {})
        return {**main, **{drafts.key_of(name): one for name, one in typed.items()}}

    @property
    def as_text(self) -> str:
        """All that was typed, less any secret, for when the form can no longer be shown."""
        lines = [
            f"{line.label}: {line.text}"
            for name, form in self._inputs.items()
            if not form.is_untouched
            for line in lines_of(form.layout, without_secrets(form.typed, self.task.choices[name].schema))
        ]
        return "\n".join(filter(None, [*lines, self.comment]))

    @property
    def errors(self) -> dict[str, str]:
        return {path: text for form in self._inputs.values() for path, text in form.errors.items()}

    def take(self, request: HttpRequest, uploader: Uploader | None = None) -> None:
        """Read a POST. `uploader` is the holder of a link, whom the caller has checked."""
        self._request, data = request, request.POST
        may_upload = request.FILES and self.task.is_open and (uploader or may_answer(request.user, self.task))
        files, uploader = request.FILES if may_upload else {}, uploader or Uploader(request.user.pk)
        outcome = data.get("outcome")
        for name, form in self._inputs.items():
            if outcome and "sheet" not in data:  # not from the page: all values are for the outcome given
                form.root = ROOT if name == outcome or not self.task.outcomes else f"{ROOT}-{name}"
            is_final = name == outcome or bool(outcome and not self.task.outcomes)
            form.take_from(data, files, uploader, self.task.workspace_id, is_final=is_final)
        self.comment = str(data.get("comment", "")).replace("\r\n", "\n").strip()

    def save_draft(self, user: User) -> None:
        drafts.save_draft(self.task, user, self.typed, self.comment)

    def submit(self, data: QueryDict, identify: Callable[[Task], Person], via: str = "") -> int:
        """Submit the answer and return an HTTP status. Any status but 200 also sets `refusal`."""
        outcome = str(data.get("outcome", ""))
        extra = {name: data[name] for name in kind_of(self.task).extra_fields if name in data}
        choice = self.task.choices.get(outcome)
        if choice is None:
            self.refusal = _("Press one of the buttons below the form.")
            return Invalid.status
        values, is_valid = self._values(choice)
        unsent = self._unsent(outcome)
        if self.task.is_open and not is_valid:
            self.refusal = _("Correct the marked fields.")
            return Invalid.status
        if self.task.is_open and len(self.comment) > MAX_COMMENT:
            self.refusal = _("A comment can have at most %(count)s characters.") % {"count": MAX_COMMENT}
            return Invalid.status
        # A half-filled approval never stops a no. Any other form's input suggests a slip of the finger.
        if self.task.is_open and set(unsent) - {APPROVED} and data.get("confirmed") != outcome:
            self._to_confirm = outcome
            self.refusal = _(
                "You filled in “%(others)s”, but pressed “%(outcome)s”, which does not send that. "
                "Press the button that you meant."
            ) % {"others": ", ".join(map(label_of, unsent)), "outcome": choice.label}
            return Invalid.status
        try:
            decide(self.task, identify, Submission(outcome, values, self.comment, extra, via))
        except BideError as error:
            self.refusal, self.may_be_sent_again = str(error), isinstance(error, BeingDecided)
            return error.status
        if unsent:
            self._tell_unsent(unsent)
        return 200

    def _values(self, choice: Choice) -> tuple[Any, bool]:
        form = self._inputs.get(APPROVED if choice.is_optional else choice.name)
        if form is None:
            return None, True
        values = form.values_with_files()
        try:
            checked_values(choice, values)
        except Invalid as error:
            form.add_errors(error)
        is_valid = not form.errors
        if choice.is_optional or not self.task.is_open:
            form.errors.clear()
        return (None, True) if choice.is_optional and not is_valid else (values, is_valid)

    def _unsent(self, outcome: str) -> list[str]:
        """The other outcomes whose forms have input."""
        forms = self._inputs.items() if self.task.outcomes else ()
        return [name for name, form in forms if name != outcome and not form.is_untouched]

    def _tell_unsent(self, unsent: list[str]) -> None:
        others = ", ".join(map(label_of, unsent))
        self.notice = _("What you filled in for “%(others)s” was not part of your answer.") % {
            "others": others
        }
        if self._request and not self._link:
            messages.info(self._request, self.notice, fail_silently=True)

    def context(self) -> dict[str, Any]:
        drawn = {name: form.context() for name, form in self._inputs.items()}
        rows: list[dict[str, Any]] = []  # an outcome with its form, or a run of outcomes that have none
        for name, choice in self.task.choices.items():
            form = drawn[name]["form"] if self.task.outcomes and name in drawn else None
            if form or not rows or rows[-1]["form"]:
                rows.append({"form": form, "choices": []})
            rows[-1]["choices"].append(choice)
        return {
            "form": None if self.task.outcomes or not drawn else drawn[APPROVED]["form"],
            "outcome_rows": rows,
            "main_outcome": APPROVED if APPROVED in self.task.choices else next(iter(self.task.choices)),
            "mistakes": [field for one in drawn.values() for field in one["mistakes"]],
            "comment": self.comment,
            "refusal": self.refusal,
            "to_confirm": self._to_confirm,
            "attachments": cache(partial(attachments_of, self.task, self._link)),
        }

    def votes(self) -> list[dict[str, Any]]:
        """The answers given so far, with their values as labelled lines."""
        found = []
        for vote in self.task.wait.votes.all():
            answer = shown(vote.answer)
            values, files = answer["values"], {one["id"] for one in attachments.files_in(vote.answer)}
            form = self._inputs.get(vote.outcome if self.task.outcomes else APPROVED)
            lines = (
                lines_of(form.layout, values)
                if form
                else (Line(name, as_text(value)) for name, value in values.items())
            )
            linked = [
                (label, text, file_url(self.task, id, self._link) if id in files else "")
                for label, text, id in lines
            ]
            label = label_of(vote.outcome)
            found.append({"vote": vote, "label": label, "comment": answer["comment"], "lines": linked})
        return found
