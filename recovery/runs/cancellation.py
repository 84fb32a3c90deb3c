"""Cancelling one call of an async flow. It is withdrawn, and that resumes its fiber as an outcome would.

What may have happened outside is never cancelled: the flow gets its outcome instead.
"""

from django.utils import timezone

from recovery.deadlines import pubsub
from recovery.models import ENDED, RESERVED, WRITTEN, Call, CallState
from recovery.runs.history import Record
from recovery.runs.receipts import rebuffer_signals
from recovery.runs.replay import Replay
from recovery.runs.waits import withdraw_waits


def can_be_cancelled(call: Call) -> bool:
    if call.state in ENDED:  # but the flow has not seen that yet
        is_answer = (call.correlation or "").startswith(RESERVED)
        return call.kind in ("step", "timer", "signal") and call.summary != WRITTEN and not is_answer
    return call.state in (CallState.WAITING, CallState.READY)


def cancel_call(replay: Replay, record: Record) -> None:
    if record.state == CallState.WITHDRAWN:
        return
    if record.state is None:
        record.state, record.cancelled, record.inline = CallState.WITHDRAWN, True, False
        replay.save_marker(record)
        return

    def withdraw() -> bool:
        replay.fence()
        calls = Call.objects.filter(id=record.id)
        call = calls.defer("result", "error").get()
        if not call.cancelled and can_be_cancelled(call):
            withdraw_waits(calls)
            rebuffer_signals(calls)
            calls.update(state=CallState.WITHDRAWN, cancelled=True, settled_at=timezone.now())
            pubsub.publish(replay.lease.run_id)
            return True
        return call.cancelled

    if replay.checkpoint(withdraw):
        record.state, record.cancelled, record.inline = CallState.WITHDRAWN, True, False
        replay.calls.changed_here(record)
