from tests.chaos.checks.facts import pid_of
from tests.chaos.fleet import LEASE, TEAMS_CLAIM

_STOPS_A_WORKER = ("kill -9 a worker", "kill -9 every", "freeze", "crash PostgreSQL")
_STRANDS_A_CLAIM = (*_STOPS_A_WORKER, "cut")  # a cut can hide from a worker that its claim committed
# What may have arrived at Teams when each call is in doubt: consent cards, and file cards.
_ARRIVED = {
    "consent_unknown": {(0, 0), (1, 0)},
    "upload_unknown": {(1, 0)},
    "file_info_unknown": {(1, 0), (1, 1)},
}


def ended_or_blocked_for_a_reason(facts):
    """Every run ended, or is blocked with a reason that the ledger bears out."""
    asked_about = {action.run_id for action in facts.open_actions.values()}
    for run in facts.runs:
        if not _rests_rightly(facts, run, asked_about):
            yield f"{facts.job_of(run)}: it is {run.status}. {run.stop_reason} {run.result}"
    for action in facts.open_actions.values():
        if not _BORNE_OUT.get(action.kind, lambda *_: False)(facts, action):
            about = facts.job_of(facts.run[action.run_id]) if action.run_id else action.subject
            yield f"{about}: the ledger does not bear out its {action.kind}. {action.reason}"
    for message in facts.messages:
        if message.state not in ("sent", "cancelled") and message.id not in facts.open_actions:
            yield f"the message {message.id} is {message.state}. {message.last_error}"


def _rests_rightly(facts, run, asked_about):
    job = facts.job_of(run)
    if run.status == "succeeded":
        return _result_is_true(facts, job, facts.result(run))
    if run.status == "cancelled":
        return any(cancel.status == 200 for cancel in facts.answered_to[job, "cancel"])
    if run.status == "blocked":
        return run.id in asked_about
    # A run goes on waiting while its transfer is in review, or its child is blocked.
    waits = [call for call in facts.calls_of[run.id] if call.state == "waiting"]
    held = [facts.child_of.get(wait.id, run).id in asked_about for wait in waits]
    return run.status == "waiting" and bool(held) and all(held)


def _result_is_true(facts, job, result):
    if "exited" in result:
        return result["exited"] == [0, f"{job}\n"] and job in facts.launched
    if "found" in result:
        return job in result["found"]
    if "file" in result:
        clicked = {click.body["value"]["action"] for click in facts.answered_to[job, "click"]}
        return (result["file"], clicked) in (("delivered", {"accept"}), ("declined", {"decline"}))
    return True


def _reported_late(facts, subject):
    """Its worker was alive, but too slow for its claim."""
    return any(note.kind.startswith("late_") for note in facts.notes_on[subject])


def _unknown_effect(facts, action):
    effect = facts.call[action.subject]
    if effect.state != "unknown":
        return False
    if any(entry.hung_up for entry in facts.requests_for(effect)) or _reported_late(facts, effect.id):
        return True
    workers = [pid_of(segment) for segment in facts.segments_of[effect.run_id]]
    return facts.faults_between(effect.created_at, action.created_at, *_STOPS_A_WORKER, pids=workers)


def _contradicted_effect(facts, action):
    entries = facts.requests_for(facts.call[action.subject])
    denied = any(entry.what == "find" and not entry.receipt for entry in entries)
    return denied and _reported_late(facts, action.subject)


def _code_mismatch(facts, action):
    run = facts.run[action.run_id]
    workers = [pid_of(segment) for segment in facts.segments_of[run.id]]
    deployed = facts.faults_between(run.created_at, action.created_at, "deploy")
    return run.flow == "renamed" and deployed and len(set(workers)) > 1


def _crash_loop(facts, action):
    crashes = [one for one in facts.segments_of[action.run_id] if one.closure == "worker-crash"][-3:]
    return len(crashes) == 3 and all(
        facts.faults_between(one.started_at, one.ended_at + LEASE, *_STRANDS_A_CLAIM, pids=[pid_of(one)])
        for one in crashes
    )


def _unknown_transfer(facts, action):
    job = facts.run[action.run_id].key
    (transfer,) = (one for one in facts.transfers if one.publication_id == action.subject)
    arrived = (facts.cards.count(("consent", job)), facts.cards.count(("file_info", job)))
    claimed = transfer.heartbeat_at
    struck = facts.faults_between(claimed, claimed + TEAMS_CLAIM, *_STRANDS_A_CLAIM)
    return arrived in _ARRIVED.get(transfer.phase, ()) and (struck or _reported_late(facts, action.subject))


def _unknown_send(facts, action):
    (message,) = (one for one in facts.messages if one.id == action.subject)
    struck = facts.faults_between(message.heartbeat_at, action.created_at, *_STRANDS_A_CLAIM)
    return message.state == "unknown" and (struck or _reported_late(facts, message.id))


def _ambiguous_launch(facts, action):
    """No runner is ever harmed, so it can only be a start that was committed and never made."""
    run = facts.run[action.run_id]
    return run.key not in facts.launched and facts.faults_between(
        run.created_at, action.created_at, *_STRANDS_A_CLAIM
    )


_BORNE_OUT = {
    "unknown_effect": _unknown_effect,
    "contradicted_effect": _contradicted_effect,
    "code_mismatch": _code_mismatch,
    "crash_loop": _crash_loop,
    "unknown_transfer": _unknown_transfer,
    "unknown_send": _unknown_send,
    "ambiguous_remote_recovery_evidence": _ambiguous_launch,
}
