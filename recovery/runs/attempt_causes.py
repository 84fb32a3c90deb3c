"""Why a step, an effect or a transaction has not ended: its last error, or its queue."""

from collections.abc import Iterator, Sequence

from recovery.models import JOB_KIND, Call
from recovery.runs.causes import MOST_CAUSES, Cause, Link, Reader, quoted, stalled
from recovery.runs.failures import Failure


def attempt_causes(calls: Sequence[Call], reader: Reader) -> Iterator[Cause]:
    yield from stalled(JOB_KIND, {str(call.id): call.id for call in calls if call.queue}, reader)
    retried = {call.id: call for call in calls if call.attempts}
    failed = Call.objects.filter(id__in=retried).exclude(error="").order_by("id")
    for id, error in failed.values_list("id", "error")[:MOST_CAUSES] if retried else ():
        call = retried[id]
        sentence = f"Attempt {call.attempts} of {call} failed with {quoted(str(Failure.read(error)))}"
        way_out = "Mend that before its attempts run out, or retry the run after they have."
        yield Cause("attempt_failed", sentence, way_out, Link("The run's steps", call.run), call.id)
