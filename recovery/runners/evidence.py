"""Gathering the facts for a launch's recovery verdict, and applying that verdict."""

import dataclasses
from collections import Counter
from datetime import timedelta

from django.db.models import Count
from django.utils import timezone

from recovery.base import metrics
from recovery.base.this_worker import this_worker
from recovery.claims.claim import Claim
from recovery.claims.recovery_actions import add_evidence
from recovery.errors import storable
from recovery.models import Evidence
from recovery.runners import leases, lifecycle
from recovery.runners.claims import CLAIMS, RETRY, save_and_arm, stop_if_draining
from recovery.runners.messages import Observation
from recovery.runners.models import EventKind, Launch
from recovery.runners.records import Preparation, begin_preparation
from recovery.runners.reports import apply_news, is_current_runner
from recovery.runners.verdicts import LaunchFacts, Verdict, judge

# A runner ends its command at the timeout. One that has not, this much later, is stuck.
_OVERDUE = timedelta(seconds=30)
_KEPT_VERDICTS = 50

VERDICTS = metrics.Counter("bide_launch_verdicts", "Verdicts of launch recovery.", verdict=Verdict)


def gather_facts(launch: Launch, found: Observation) -> LaunchFacts:
    now, preparation, ours = timezone.now(), Preparation.of(launch), is_current_runner(launch, found.identity)
    events = Counter(dict(launch.events.values_list("kind").annotate(count=Count("id"))))
    return LaunchFacts(
        now=now,
        result_recorded=ours and found.exit is not None,
        runner=found.runner,
        identity_matches=ours,
        root_traces=tuple(found.traces),
        preparation_valid=preparation is not None,
        preparation_fenced=bool(preparation and preparation.token),
        controller=launch.controller,
        lease_owner=str(launch.lease_owner or ""),
        lease_expires_at=launch.lease_expires_at,
        attempt=launch.attempt,
        generation=launch.generation,
        bootstrap_recoveries=launch.bootstrap_recoveries,
        has_identity=launch.identity is not None,
        has_session=launch.session is not None,
        has_checkpoint=bool(launch.checkpoints or launch.checkpoint),
        launch_events=events[EventKind.LAUNCH],
        provider_events=max(events[EventKind.PROVIDER], launch.reports),
        tool_events=max(events[EventKind.TOOL], launch.tool_events),
        reporting=leases.is_reporting(launch),
        out_of_tries=launch.attempts >= RETRY.attempts,
    )


def apply_verdict(launch: Launch, claim: Claim, found: Observation, remark: str = "") -> Verdict | None:
    """Judge the launch and save the outcome. Return the verdict if the caller must resume or prepare it."""
    apply_news(launch, found)
    facts = gather_facts(launch, found)
    verdict, why = judge(facts)
    why = f"{remark} {why}".strip()
    if verdict in (Verdict.RESUME, Verdict.BOOTSTRAP_INCOMPLETE):
        stop_if_draining()
    _record_verdict(launch, verdict, why, facts, found)
    late = facts.now - (launch.times_out_at or facts.now)
    if verdict == Verdict.BOOTSTRAP_INCOMPLETE:
        launch.generation += 1
        launch.bootstrap_recoveries += 1
        begin_preparation(launch)
        launch.save()
        return verdict
    if verdict == Verdict.RESUME and late <= timedelta(0):
        return verdict
    if verdict == Verdict.REATTACH and late <= _OVERDUE:
        leases.acquire(launch, claim)
        leases.leave_running(launch)
        return None
    CLAIMS.clear(launch)
    if verdict == Verdict.ALREADY_FINALIZED and found.exit:
        lifecycle.record_exit(launch, found.exit)
    elif verdict in (Verdict.RESUME, Verdict.REATTACH):
        lifecycle.time_out(launch)
    elif verdict == Verdict.AWAITING_EVIDENCE:
        launch.stop_reason = storable(why)
        save_and_arm(launch, facts.now + RETRY.delay(launch.attempts))
    else:
        last_failure = launch.stop_reason if facts.out_of_tries and not remark else ""
        lifecycle.block(launch, f"{why} {last_failure}".strip())
    return None


def _record_verdict(
    launch: Launch, verdict: Verdict, why: str, facts: LaunchFacts, found: Observation
) -> None:
    launch.verdict = verdict
    VERDICTS.add(verdict)
    identities = {"recorded": launch.identity, "found": found.identity and found.identity.model_dump()}
    data = {"why": why, "worker": this_worker.name, **dataclasses.asdict(facts), "identities": identities}
    add_evidence(launch.wait_id, verdict, data, workspace=launch.workspace_id)
    # A runner that cannot reach Bide is reattached once in each lease.
    routine = Evidence.objects.filter(subject=str(launch.wait_id), kind=Verdict.REATTACH).order_by("-id")
    Evidence.objects.filter(id__in=routine.values("id")[_KEPT_VERDICTS:]).delete()
