"""Saving a runner's progress, whether it reported it or a worker read it from the durable root."""

from hmac import compare_digest
from uuid import UUID

from django.utils import timezone

from recovery.base.conf import conf
from recovery.base.transactions import transition
from recovery.errors import Conflict, Forbidden
from recovery.ids import new_id
from recovery.runners import leases, lifecycle
from recovery.runners.claims import lock_launch
from recovery.runners.messages import Acknowledgement, Identity, News, Seen
from recovery.runners.models import EventKind, Launch, LaunchEvent, LaunchState
from recovery.runners.remote.root import OUTPUT_BYTES
from recovery.values import digest


def report_period() -> float:
    return conf().lease.total_seconds() / 3


def record_event(launch: Launch, kind: EventKind, name: str, detail: str = "") -> None:
    launch.events.create(
        workspace_id=launch.workspace_id, kind=kind, attempt=launch.attempt, name=name, detail=detail
    )


def is_current_runner(launch: Launch, identity: Identity | None) -> bool:
    """Whether this is the runner of the launch's current attempt.

    A worker may die before it saves the identity. Then the attempt's number decides: each is started once.
    """
    if identity is None or identity.attempt != launch.attempt:
        return False
    return launch.identity is None or launch.identity == identity.model_dump()


def apply_news(launch: Launch, news: News) -> None:
    """Copy everything but the exit to the launch, which the caller saves. Anything may arrive twice."""
    if news.identity is None or not is_current_runner(launch, news.identity):
        return
    launch.identity = news.identity.model_dump()
    if news.checkpoint and news.checkpoint.number > launch.checkpoints:
        launch.checkpoints, launch.checkpoint = news.checkpoint.number, news.checkpoint.text
    if fresh := [event for event in news.tool_events if event.number > launch.tool_events]:
        owner = {"workspace_id": launch.workspace_id, "launch": launch, "kind": EventKind.TOOL}
        LaunchEvent.objects.bulk_create(
            LaunchEvent(**owner, **event.model_dump(exclude={"number"})) for event in fresh
        )
        launch.tool_events = max(event.number for event in fresh)
    if news.output and (unseen := news.output.end - launch.output_bytes) > 0:
        launch.output = (bytes(launch.output) + news.output.data[-unseen:])[-OUTPUT_BYTES:]
        launch.output_bytes = news.output.end


@transition
def accept_report(launch_id: UUID, token: str, news: News) -> Acknowledgement:
    launch = lock_launch(launch_id)
    if launch is None or not compare_digest(launch.token_digest, digest(token)):
        raise Forbidden("This token is not that of the launch's current attempt.")
    if launch.state in (LaunchState.RUNNING, LaunchState.BLOCKED):
        if not is_current_runner(launch, news.identity):
            raise Conflict("Another runner is recorded for this attempt.")
        _record_report(launch, news)
    over = launch.state not in (LaunchState.RUNNING, LaunchState.BLOCKED)
    return Acknowledgement(seen=Seen.model_validate(launch), period=report_period(), over=over)


def _record_report(launch: Launch, news: News) -> None:
    if launch.session is None:
        launch.session = new_id()
        record_event(launch, EventKind.PROVIDER, "session opened", str(launch.session))
    launch.reports, launch.reported_at = launch.reports + 1, timezone.now()
    apply_news(launch, news)
    if news.exit:
        record_event(launch, EventKind.PROVIDER, "exit reported")
        lifecycle.record_exit(launch, news.exit)
    elif leases.holds_lease(launch):
        launch.stop_reason = ""  # its spawn may have gone unanswered
        leases.renew(launch)
    else:  # a lease that has expired or been suspended is for the next controller to take
        launch.save()
