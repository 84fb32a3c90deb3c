"""How to recover a launch: a pure function from evidence to a verdict."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum

from recovery.runners.messages import Liveness

MAX_ATTEMPTS = 3


class Verdict(StrEnum):
    ALREADY_FINALIZED = "already_finalized"
    REATTACH = "reattach"
    RESUME = "resume_dead_runner"
    AWAITING_EVIDENCE = "awaiting_evidence"
    BOOTSTRAP_INCOMPLETE = "bootstrap_incomplete"
    AMBIGUOUS = "ambiguous_remote_recovery_evidence"


@dataclass(frozen=True, kw_only=True)
class LaunchFacts:
    """The evidence for a verdict. Operators read it, so it holds no payload."""

    now: datetime
    result_recorded: bool
    # From the sandbox
    runner: Liveness
    identity_matches: bool
    root_traces: tuple[str, ...]
    # From the database
    preparation_valid: bool
    preparation_fenced: bool
    controller: str
    lease_owner: str
    lease_expires_at: datetime | None
    attempt: int
    generation: int
    bootstrap_recoveries: int
    has_identity: bool
    has_session: bool
    has_checkpoint: bool
    launch_events: int
    provider_events: int
    tool_events: int
    reporting: bool  # the runner's last report is younger than a lease
    out_of_tries: bool


def judge(facts: LaunchFacts) -> tuple[Verdict, str]:
    """The verdict, and a sentence that says why."""
    if facts.result_recorded:
        return Verdict.ALREADY_FINALIZED, "A result is recorded."
    if facts.runner == Liveness.ALIVE and facts.identity_matches:
        return Verdict.REATTACH, "The runner is alive, and its identity matches."
    if facts.runner == Liveness.DEAD and facts.identity_matches:
        if not facts.has_checkpoint:
            return Verdict.AMBIGUOUS, "The runner died with no result and no checkpoint."
        if facts.attempt >= MAX_ATTEMPTS:
            return Verdict.AMBIGUOUS, f"The runner died in each of {MAX_ATTEMPTS} attempts."
        return Verdict.RESUME, "The runner is dead, and there is a checkpoint."
    if facts.runner == Liveness.UNREACHABLE:
        if facts.reporting and facts.has_identity:
            return Verdict.REATTACH, "The sandbox gives no answer, but the runner is still reporting."
        if facts.out_of_tries:
            return Verdict.AMBIGUOUS, "Bide has stopped looking for the runner."
        return Verdict.AWAITING_EVIDENCE, "Bide will look again."
    if facts.runner == Liveness.UNKNOWN:
        return Verdict.AMBIGUOUS, "The sandbox cannot tell whether its runner is alive."
    if facts.runner != Liveness.ABSENT or facts.root_traces:
        return Verdict.AMBIGUOUS, "The sandbox shows a runner other than the one that is recorded."
    if signs := signs_of_a_start(facts):
        return Verdict.AMBIGUOUS, f"The sandbox shows no runner, but {'; '.join(signs)}."
    if facts.out_of_tries:
        return Verdict.AMBIGUOUS, "Its preparation was cut short too many times."
    return Verdict.BOOTSTRAP_INCOMPLETE, "Nothing was started, so it is prepared again."


def signs_of_a_start(facts: LaunchFacts) -> list[str]:
    """The evidence that a runner may have started. Only a launch with none is safe to prepare again."""
    signs = {
        "the preparation record is missing or invalid": not facts.preparation_valid,
        "the preparation is not fenced": facts.preparation_valid and not facts.preparation_fenced,
        "it has a controller": facts.controller,
        "its lease has an owner": facts.lease_owner,
        "an attempt is counted": facts.attempt,
        "a controller's generation is counted": facts.generation != facts.bootstrap_recoveries,
        "a process identity is recorded": facts.has_identity,
        "a session was opened": facts.has_session,
        "a checkpoint was saved": facts.has_checkpoint,
        "a launch event is recorded": facts.launch_events,
        "a provider event is recorded": facts.provider_events,
        "a tool event is recorded": facts.tool_events,
        # A graceful shutdown leaves a past expiry with no owner, which is no sign of a runner.
        "its lease has not expired": facts.lease_expires_at and facts.lease_expires_at > facts.now,
    }
    return [sign for sign, holds in signs.items() if holds]
