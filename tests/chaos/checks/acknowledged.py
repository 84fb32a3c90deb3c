import json

from tests.chaos.operator import NAME as OPERATOR

_LOST_A_RACE = {"answer": (409, 410), "cancel": (409,)}


def acknowledged_took_effect(facts):
    """Every acknowledged start, signal, answer and resolution took effect."""
    receipts = {receipt.id: receipt for receipt in facts.receipts}
    for one in facts.answered:
        run = facts.run_of.get(one.job)
        if one.status >= 300:
            if one.status not in _LOST_A_RACE.get(one.what, ()):
                yield f"{one.job}: its {one.what} was refused with {one.reply}"
        elif run is None or (one.what == "start" and run.id != one.reply["id"]):
            yield f"{one.job}: its run is gone"
        elif one.what == "signal" and not _was_heard(facts, one, receipts.get(one.reply["id"]), run):
            yield f"{one.job}: the signal {one.body['payload']!r} was lost"
        elif one.what == "answer" and not _was_obeyed(facts, one, run):
            yield f"{one.job}: the answer of {one.by} was lost"
        elif one.what == "cancel" and run.status != "cancelled":
            yield f"{one.job}: it was cancelled, and is {run.status}"
    yield from _messages_arrived(facts)
    yield from _resolutions_stand(facts)


def _resolutions_stand(facts):
    """A 409 means new evidence, an action that closed by itself, or a repeat whose first reply was lost."""
    actions = {action.id: action for action in facts.actions}
    for one in facts.decisions:
        action = actions.get(one.action)
        saved = action and (action.state, action.resolution, action.resolved_by)
        if one.status != 409 and (one.status, saved) != (200, ("resolved", one.resolution, OPERATOR)):
            yield f"{one.job}: the operator chose {one.resolution} and got {one.status}, and it is {saved}"


def _was_heard(facts, signal, receipt, run):
    """A signal that no wait took must have come too late, or to a run that stopped short."""
    payload = signal.body["payload"]
    if receipt is None or json.loads(receipt.payload) != payload:
        return False
    if receipt.wait_id:
        saved = json.loads(facts.call[receipt.wait_id].result) == payload
        return saved and (run.status != "succeeded" or payload in facts.result(run).get("heard", []))
    for wait in facts.calls_of[run.id]:
        early = signal.at + facts.doubt(signal.at) < (wait.due_at or 0)
        in_time = wait.kind == "signal" and early
        first = wait.kind == "timer" and wait.state == "succeeded" and early
        if in_time or first or (wait.kind, wait.state) == ("signal", "waiting"):
            return False
    return signal.reply["state"] != "consumed" or facts.jobs[signal.job].kind == "race"


def _was_obeyed(facts, answer, run):
    task, outcome = facts.task_of[run.id], answer.body["outcome"]
    if (task.status, task.outcome, task.answered_by) != ("completed", outcome, answer.by):
        return False
    return run.status != "succeeded" or bool(facts.result(run).get("paid")) == (outcome == "approved")


def _messages_arrived(facts):
    """What a flow was told is sent has arrived, unless an operator has been asked about it."""
    arrived = " ".join([*facts.mails, *(id for _, id in facts.webhooks)]).replace("-", "")
    messages = {message.id: message for message in facts.messages}
    promised = {id for run in facts.runs for id in facts.result(run).get("sent", [])}
    for id in promised - set(messages):
        yield f"the message {id} is not in the outbox"
    for id, message in messages.items():
        owed = message.state == "sent" or (id in promised and id not in facts.open_actions)
        if owed and message.channel != "teams" and id.replace("-", "") not in arrived:
            yield f"the message {id} is {message.state}, and never arrived"
