"""One-time callback URLs for flows. A POST is saved as a signal, so an early one is kept."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.dispatch import receiver
from django.utils import timezone

from humantasks.access.links import issue_link
from humantasks.models import ResumeLink
from recovery.base.durations import Duration
from recovery.base.transactions import transition
from recovery.encryption import decrypt, encrypt
from recovery.errors import Conflict, Gone
from recovery.models import FINISHED, Call, CallState, Receipt, ReceiptState, Run
from recovery.runs.extension import (
    RESERVED,
    Accepted,
    Lease,
    accept_signal,
    awaitable,
    awaitable_method,
    erasing,
    record_once,
    timeout_at,
    wait_for_signal,
)


def _correlation(link_id: object) -> str:
    return f"{RESERVED}callback:{link_id}"


@dataclass
class Callback:
    """Give `url` to an outside system in a step or an effect, then `wait`."""

    url: str = field(repr=False)
    _id: str
    _name: str
    _payloads: list[Any] = field(default_factory=list, repr=False)

    @awaitable_method
    def wait(self, timeout: Duration | datetime | None = None) -> Any:
        """Park until the URL gets a POST, and return its body. Raises `TimedOut`, and the URL is spent."""
        if not self._payloads:
            correlation, name = _correlation(self._id), f"{self._name}.wait"
            self._payloads.append(wait_for_signal(correlation, name, timeout_at(timeout), "a callback"))
        return self._payloads[0]


@awaitable
def callback(*, name: str = "callback") -> Callback:
    """A one-time URL for an outside system to POST to. It has `url`, and `wait(timeout=)` for the body."""

    def issue(lease: Lease) -> list[str]:
        link, url = issue_link(lease.run_id)
        return [str(link.id), encrypt(url)]  # replay needs it again, and people read the history

    link_id, url = record_once("step", name, None, issue)
    return Callback(decrypt(url), link_id, name)


@transition
def call_back(link: ResumeLink, payload: Any) -> Accepted:
    """Accept a callback. A repeated payload is acknowledged, since senders retry, but resumes nothing."""
    correlation = _correlation(link.id)
    try:
        accepted = accept_signal(link.run.workspace_id, correlation, payload, "callback", "callback")
    except Conflict:
        raise Conflict("This link has already been used.") from None
    if accepted.state == ReceiptState.ACCEPTED:
        waits = Call.objects.filter(run_id=link.run_id, correlation=correlation)
        live = waits.filter(state=CallState.WAITING).exclude(due_at__lte=timezone.now())
        if link.run.status in FINISHED or (waits.exists() and not live.exists()):
            raise Gone("The run no longer waits for this callback.")
    return accepted


@receiver(erasing)
def _erase_early_callbacks(runs: QuerySet[Run], **_: Any) -> None:
    """Erase callbacks that a run never waited for. Only their links tie them to the run."""
    links = ResumeLink.objects.filter(run__in=runs, task=None).values_list("id", flat=True)
    workspaces = runs.values("workspace")
    Receipt.objects.filter(workspace__in=workspaces, correlation__in=[*map(_correlation, links)]).delete()
