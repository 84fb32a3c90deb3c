"""Why a launch has not ended, and the time limit that it keeps for its wait."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from recovery.base.durations import format_moment
from recovery.encryption import WrongKey
from recovery.models import Call
from recovery.runners.claims import RECONCILE
from recovery.runners.models import ACTIVE, OPEN, Launch, LaunchState
from recovery.runners.records import LaunchRequest
from recovery.runs.extension import Cause, Link, Reader, quoted, stalled

_MOST_DECRYPTED = 10


def _launches(waits: Sequence[Call]) -> QuerySet[Launch]:
    rows = Launch.objects.filter(wait__in=[wait.id for wait in waits], state__in=OPEN)
    return rows.defer("output", "checkpoint", "request", "preparation").order_by("id")


def launch_causes(waits: Sequence[Call], reader: Reader) -> Iterator[Cause]:
    launches = list(_launches(waits))
    yield from stalled(RECONCILE.name, {str(launch.id): launch.wait_id for launch in launches}, reader)
    for launch in launches:
        link, place = Link("The launch", launch), f"The launch in the sandbox {launch.sandbox}"
        if launch.state in ACTIVE and launch.stop_reason:
            way_out = "Bide keeps trying. Mend the sandbox or the source, or cancel the run."
            sentence = f"{place} is held up. {quoted(launch.stop_reason)}"
            yield Cause("launch_failing", sentence, way_out, link, launch.wait_id)
        elif launch.state == LaunchState.RUNNING and launch.reported_at and _has_lapsed(launch):
            sentence = f"{place} has not reported since {format_moment(launch.reported_at)}."
            way_out = "A worker will look at it. Check that the sandbox is up, and can reach `BIDE_URL`."
            yield Cause("launch_silent", sentence, way_out, link, launch.wait_id)
        if launch.state == LaunchState.RUNNING and launch.times_out_at:
            sentence = f"{place} is stopped at {format_moment(launch.times_out_at)}, its time limit."
            way_out = "Follow its output, or cancel the run to end it sooner."
            yield Cause("launch_time_limit", sentence, way_out, link, launch.wait_id)


def _has_lapsed(launch: Launch) -> bool:
    return launch.lease_expires_at is not None and launch.lease_expires_at < timezone.now()


def time_limits(waits: Sequence[Call]) -> dict[UUID, datetime | timedelta]:
    """The clock starts with the command. Until then the limit is only in the encrypted request."""
    launches = _launches(waits)
    limits: dict[UUID, datetime | timedelta] = {}
    for wait_id, at in launches.values_list("wait_id", "times_out_at"):
        limits |= {wait_id: at} if at else {}
    for launch in launches.filter(attempt=0).defer(None).only("wait_id", "request")[:_MOST_DECRYPTED]:
        with suppress(WrongKey):
            if timeout := LaunchRequest.of(launch).timeout:
                limits.setdefault(launch.wait_id, timeout)
    return limits
