"""`receive(returns=)`: judging a signal's payload once, and waiting on if it does not fit."""

from functools import partial
from typing import Any

from recovery.base.shutdown import is_interrupt
from recovery.deadlines.arm import arm
from recovery.encryption import WrongKey
from recovery.errors import Invalid, describe, storable
from recovery.files.store import check_references
from recovery.models import Call, CallState, Receipt, ReceiptState
from recovery.runs.branch import Branch
from recovery.runs.halts import Halt, HistoryChanged
from recovery.runs.history import Record
from recovery.runs.receipts import consume, lock_or_step_aside, oldest_receipt
from recovery.runs.replay import Replay
from recovery.runs.waits import WAIT_DUE
from recovery.values import JSON, Codec, Saved, parse_json
from recovery.values.numbers import with_plain_floats
from recovery.values.secrets import note_secrets

# A typed wait's `shown`, until a payload is accepted. Any other wait's payload is never judged.
UNJUDGED = "unjudged"


def judge_payloads(codec: Codec, branch: Branch, record: Record) -> None:
    """Wait until the call has accepted a payload, or has ended without one."""
    replay = branch.replay
    while branch.wait(record) == CallState.SUCCEEDED and record.shown == UNJUDGED:
        verdict = _verdict(replay, record, codec)
        if isinstance(verdict, str) and codec is not JSON:
            verdict = replay.query_or(partial(_with_real_files, verdict, replay.lease.workspace), verdict)
        if isinstance(verdict, str):
            replay.checkpoint(partial(_accept, replay, record, verdict))
            record.result, record.shown = verdict, ""
        elif (following := replay.checkpoint(partial(_reject, replay, record, verdict))) is not None:
            record.result = following
        else:
            record.state, record.result, record.inline = CallState.WAITING, "null", False
            replay.calls.changed_here(record)


def _verdict(replay: Replay, record: Record, codec: Codec) -> str | Invalid:
    """The payload as the flow is to get it on every replay, or why it does not fit."""
    if codec is JSON:  # a deploy has taken `returns` off
        return record.result
    try:
        try:
            value = _validated(record.result, codec)
        except Invalid as refusal:
            return refusal
        return codec.prepare_whole(value, "payload").text
    except (Halt, WrongKey):
        raise
    except BaseException as error:  # the model's own fault, for which no signal may be thrown away
        if is_interrupt(error):
            raise
        replay.mismatch(f"The signal for {record} could not be checked against its type: {describe(error)}.")


def _validated(payload: str, codec: Codec) -> Any:
    if Saved.read(payload).corrections:  # it was sent from Python, and holds what JSON does not
        payload = codec.encode(JSON.decode(payload, "payload"), "payload")
    elif with_plain_floats(data := parse_json(payload)) is not data:  # pydantic would lose its digits
        payload = codec.encode(data, "payload")
    return note_secrets(codec.decode(payload, "payload"))  # its sender may have given one as plain text


def _with_real_files(result: str, workspace: str) -> str | Invalid:
    try:
        check_references(result, workspace, "payload")
    except Invalid as refusal:
        return refusal
    return result


def _accept(replay: Replay, record: Record, result: str) -> None:
    replay.fence()
    Call.objects.filter(id=record.id).update(result=result, shown="")


def _reject(replay: Replay, record: Record, refusal: Invalid) -> str | None:
    """Reject the wait's signal. Returns the next payload if one is buffered, and otherwise reopens it."""
    workspace, calls = replay.lease.workspace, Call.objects.filter(id=record.id)
    correlation, due_at = calls.values_list("correlation", "due_at").get()
    assert correlation
    lock_or_step_aside(workspace, correlation)
    replay.fence()
    if not calls.filter(state=CallState.SUCCEEDED, result=record.result).exists():
        raise HistoryChanged  # this has committed already, and its reply was lost
    Receipt.objects.filter(wait_id=record.id).update(
        state=ReceiptState.REJECTED,
        wait=None,
        consumed_at=None,
        rejected_by_id=replay.lease.run_id,
        rejection=storable(str(refusal)),
    )
    following = oldest_receipt(workspace, correlation)
    if following and (due_at is None or following.accepted_at < due_at):
        consume(following, record.id)
        calls.update(result=following.payload)  # its number stays, and so does its place in the order
        return following.payload
    calls.update(state=CallState.WAITING, result="null", settled_at=None, inline=False)
    if due_at:
        arm(WAIT_DUE, record.id, due_at, workspace=workspace)
    return None
