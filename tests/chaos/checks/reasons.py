import json

from tests.chaos.checks.causes import explains_a_lost_claim, explains_a_lost_fixed_claim, stopped_a_worker
from tests.chaos.checks.facts import pid_of
from tests.chaos.timings import LEASE, TEAMS_CLAIM

_NOTICED = 3 * LEASE  # how long after its end a claim may be found lapsed, since outages delay that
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
    for action in facts.actions:  # a run that the operator freed was blocked all the same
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
        if result["file"] == "cancelled":
            return facts.was_decided(job, "cancel")
        return (result["file"], clicked) in (("delivered", {"accept"}), ("declined", {"decline"}))
    return True


def _reported_late(facts, subject):
    """Its worker was alive, but too slow for its claim."""
    return any(note.kind.startswith("late_") for note in facts.notes_on[subject])


def _unknown_effect(facts, action):
    effect = facts.call[action.subject]
    if action.state == "open" and effect.state != "unknown":
        return False
    if any(entry.hung_up for entry in facts.requests_for(effect)):
        return True
    workers = [pid_of(segment) for segment in facts.segments_of[effect.run_id]]
    return stopped_a_worker(facts, effect.created_at, action.created_at, workers)


def _contradicted_effect(facts, action):
    entries = facts.requests_for(facts.call[action.subject])
    denied = any(entry.what == "find" and not entry.receipt for entry in entries)
    return denied and _reported_late(facts, action.subject)


def _code_mismatch(facts, action):
    run = facts.run[action.run_id]
    workers = [pid_of(segment) for segment in facts.segments_of[run.id]]
    deployed = facts.faults_between(run.created_at, action.created_at, "deploy")
    return run.flow == "renamed" and deployed and len(set(workers)) > 1


def _unknown_transfer(facts, action):
    job = facts.run[action.run_id].key
    (transfer,) = (one for one in facts.transfers if one.publication_id == action.subject)
    arrived = (facts.cards.count(("consent", job)), facts.cards.count(("file_info", job)))
    if action.state == "open" and arrived not in _ARRIVED.get(transfer.phase, ()):
        return False
    return explains_a_lost_fixed_claim(facts, action.created_at - TEAMS_CLAIM - _NOTICED, action.created_at)


def _unknown_send(facts, action):
    (message,) = (one for one in facts.messages if one.id == action.subject)
    if action.state == "open":  # so its last renewal is that of the claim that lapsed
        renewed = message.heartbeat_at
        return message.state == "unknown" and explains_a_lost_claim(facts, renewed, renewed + LEASE)
    return explains_a_lost_claim(facts, action.created_at - LEASE - _NOTICED, action.created_at)


def _ambiguous_launch(facts, action):
    """Its runner was killed with no checkpoint, or a start or a resume was committed and never made."""
    run = facts.run[action.run_id]
    killed = any(fault.seen.get("runner of") == run.key for fault in facts.struck)
    if killed and not json.loads(run.input)["checkpoint"]:
        return True
    committed = sum(launch.attempt for launch in facts.launches if launch.run_id == run.id)
    unmade = committed > facts.launched.count(run.key)
    return unmade and explains_a_lost_fixed_claim(facts, run.created_at, action.created_at)


# Nothing bears out a `crash_loop` or a `stuck_flow`, since these runs are innocent.
_BORNE_OUT = {
    "unknown_effect": _unknown_effect,
    "contradicted_effect": _contradicted_effect,
    "code_mismatch": _code_mismatch,
    "unknown_transfer": _unknown_transfer,
    "unknown_send": _unknown_send,
    "ambiguous_remote_recovery_evidence": _ambiguous_launch,
}
