from tests.chaos import plan
from tests.chaos.checks.causes import explains_a_lost_claim
from tests.chaos.checks.facts import pid_of
from tests.chaos.timings import LEASE, SKEW

_TIMER = "the end of its"


def innocents_unharmed(facts):
    """No innocent run was delayed, or lost its lease, beyond what a fault rightly costs."""
    for seconds, job, what, began in delays(facts):
        if seconds > _allowed(facts, what, began):
            beside = {fault.kind for fault in facts.struck if began <= fault.ended <= began + seconds + LEASE}
            beside |= {fault.kind for fault in facts.struck if fault.began <= began <= fault.ended}
            yield f"{job}: {what} took {seconds:.1f} s that no fault excuses, beside {sorted(beside)}"
    for segment in facts.segments:
        if segment.closure == "worker-crash":
            lapsed = segment.ended_at + LEASE
            if not explains_a_lost_claim(facts, segment.started_at, lapsed, [pid_of(segment)]):
                yield f"{facts.job_of(facts.run[segment.run_id])}: it lost its lease on a live worker"


def _allowed(facts, what, began):
    """A locked row takes no thread and no processor, so a timer beside one gets a fifth as long."""
    if what.startswith(_TIMER) and facts.faults_between(began, began, "a transaction stays open"):
        return facts.max_delay / 5 + facts.doubt(began)
    return facts.max_delay


def excused(facts):
    """The spans in which a fault may rightly delay everyone: in order, and none overlapping another."""
    spans = []
    for began, ended in sorted((fault.began, plan.excused_until(fault)) for fault in facts.struck):
        if spans and began <= spans[-1][1]:
            spans[-1][1] = max(spans[-1][1], ended)
        elif ended > began:
            spans.append([began, ended])
    return spans


def delays(facts):
    """Each time that somebody waited for Bide: the seconds of it that count, who, for what, and from when."""
    spans = excused(facts)
    for job, what, began, ended in _waits(facts):
        spared = sum(max(min(ended, end) - max(began, start), 0) for start, end in spans)
        yield ended - began - spared, job, what, began


def _waits(facts):
    for one in facts.answered:
        yield one.job, f"the reply to its {one.what}", one.asked_at, one.at
    reviewed = {action.subject for action in facts.actions} | {action.run_id for action in facts.actions}
    for run in facts.runs:
        for what, began, ended in _waits_of_run(facts, run, run.id in reviewed):
            yield facts.job_of(run), what, began, ended
    for message in facts.messages:
        if message.state == "sent" and message.attempts == 1 and message.id not in reviewed:
            yield f"the message {message.id}", f"its {message.channel}", message.created_at, message.ended_at


def _waits_of_run(facts, run, reviewed):
    segments, job = facts.segments_of[run.id], facts.jobs[facts.job_of(run)]
    if segments:
        yield "its start", run.created_at, segments[0].started_at
    at_the_provider = job.seconds if job.kind in plan.LONG else 0
    for segment, following in zip(segments, [*segments[1:], None], strict=False):
        yield "a pass", segment.started_at + at_the_provider, segment.ended_at
        if segment.closure == "worker-crash" and following and not reviewed:
            yield "its takeover", segment.ended_at + 2 * LEASE, following.started_at
    for call in facts.calls_of[run.id]:
        if call.state == "expired" or (call.kind, call.state) == ("timer", "succeeded"):
            yield f"{_TIMER} {call.kind}", call.due_at, call.settled_at
        if call.state in ("succeeded", "expired") and not reviewed:
            resumed = (one.started_at for one in segments if one.ended_at >= call.settled_at - SKEW)
            yield f"going on after its {call.kind}", call.settled_at, next(resumed, call.settled_at)
