"""Submitting a request and withdrawing it."""

import json
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from django.db.models import F, Max, QuerySet
from django.utils.crypto import salted_hmac

from humantasks.forms import binary
from humantasks.forms.secrets import with_secret_types
from humantasks.models import Outcome, Request, Task
from humantasks.requests.catalogue import Requestable
from recovery.auth.access import User
from recovery.base.transactions import lock_name, transition
from recovery.errors import Invalid
from recovery.files.store import references_in
from recovery.models import FINISHED, RESERVED, Call, CallState, FileUse, Run
from recovery.runs.extension import EFFECT_KINDS, cancel_run, lock_latest, start_run
from recovery.values import JSON, shown


def run_key(run_id: UUID) -> str:
    """The key of a request's run, which passes on at a `start_over`. A trigger looks for its prefix.

    It holds the run's own id, so nobody can take it first. Without a `Request`, such a key means nothing.
    """
    return f"{RESERVED}request:{run_id}"


def latest_number(user: User) -> int:
    """The number of the user's latest request. A form carries it, to say what was sent before it opened."""
    return Request.objects.filter(user=user.pk).aggregate(latest=Max("id"))["latest"] or 0


@dataclass(frozen=True)
class Submission:
    """A filled form. It repeats any request with the same content that was sent after the form opened.

    So two tabs count as one form, while a form that is opened afterwards can ask for the same again.
    """

    user: User
    offer: Requestable
    workspace: str
    values: dict[str, Any]
    opened_after: int

    @property
    def data(self) -> dict[str, Any]:
        """The values, with the file that it came in for the content of each `bytes` field."""
        data: dict[str, Any] = binary.as_shown(self.values)
        return data

    @property
    def digest(self) -> str:
        content = json.dumps([self.offer.flow.name, self.workspace, self.data], sort_keys=True)
        for file in references_in(self.data):  # each upload of one file gets another id
            content = content.replace(file["id"], "")
        return salted_hmac("bide.request", content, algorithm="sha256").hexdigest()  # it may cover a secret

    def sent_since(self) -> QuerySet[Request]:
        """The user's requests of this flow since the form opened."""
        later = Request.objects.filter(user=self.user.pk, id__gt=self.opened_after)
        return later.filter(run__flow=self.offer.flow.name)

    def repeated(self) -> Request | None:
        return self.sent_since().filter(digest=self.digest).last()


@transition
def submit(sent: Submission, input: dict[str, Any]) -> tuple[Request, bool]:
    """Start the run, unless this is a repeat. Returns the request, and whether it is new."""
    lock_name(f"requests of {sent.user.pk}")  # which also makes one person's numbers commit in order
    if earlier := sent.repeated():
        return earlier, False
    form = sent.offer.form
    try:
        run = start_run(sent.offer.flow, input, workspace=sent.workspace, started_by=sent.user.pk)
        settled = form.settled(input)
        masked = shown(JSON.encode(with_secret_types(sent.data, form.schema or {}), "input"))
    except Invalid as refusal:
        raise form.relocated(refusal, "input") from None
    Run.objects.filter(id=run.id).update(key=run_key(run.id), input=settled or F("input"))
    uses = [FileUse(file_id=file["id"], holder=run.id, place=run.id) for file in references_in(sent.data)]
    FileUse.objects.bulk_create(uses, ignore_conflicts=True)  # the input does not refer to those of `bytes`
    return Request.objects.create(
        run_id=run.id,
        user_id=sent.user.pk,
        form=json.dumps(form.schema) if form.schema else "",
        values=json.dumps(masked),
        digest=sent.digest,
    ), True


def may_have_acted(request: Request) -> bool:
    """Whether something such as a payment may be done or under way, in the run or a descendant.

    An effect tells. A plain step can pay too, so an approval that leaves nobody else to ask also counts.
    """
    tasks = Task.objects.filter(root_id=request.run_id)
    last = tasks.exclude(outcome="").order_by("closed_at").values_list("outcome", "closed_at").last()
    if last and last[0] == Outcome.APPROVED and not tasks.filter(outcome="").exclude(closed_at__lte=last[1]):
        return True
    generation = list(Run(id=request.run_id).chain.values_list("id", flat=True))
    while generation:
        calls = Call.objects.filter(run_id__in=generation)
        effects = calls.filter(kind__in=EFFECT_KINDS)
        if effects.exclude(state__in=[CallState.FAILED, CallState.WITHDRAWN]).exists():
            return True
        children = Run.objects.filter(parent_call_id__in=calls.filter(kind="child").values("id"))
        generation = list(children.values_list("id", flat=True))
    return False


@transition
def withdraw(request: Request, user: User, *, was_warned: bool) -> bool:
    """Cancel the run. False if it has ended, or has begun to act and the requester has yet to hear that."""
    run = lock_latest(request.run_id)
    if run is None or run.status in FINISHED or (not was_warned and may_have_acted(request)):
        return False
    Request.objects.filter(id=request.id).update(withdrawn=True)
    cancel_run(run.id, by=user.get_username())
    return True
