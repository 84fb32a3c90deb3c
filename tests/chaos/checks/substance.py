from collections import Counter

from tests.chaos.checks.facts import grouped
from tests.chaos.plan import DECK

_SAMPLE = 30  # fewer jobs of a kind say nothing of its share


def enough_happened(facts):
    """Every kind of work went through, most runs succeeded, and every planned fault struck."""
    yield from facts.mishaps
    for kind, missed in (Counter(facts.planned) - Counter(fault.kind for fault in facts.struck)).items():
        yield f"the fault {kind!r} did not strike {missed} times"
    yield from (f"{job} was never started" for job in facts.jobs if job not in facts.run_of)
    by_kind = grouped(facts.run_of.values(), lambda run: facts.jobs[run.key].kind)
    for kind in DECK:
        ended = sum(run.status in ("succeeded", "cancelled") for run in by_kind[kind])
        # Each `renamed` that began before the deploy is meant to block.
        share = len(by_kind[kind]) / 2 if len(by_kind[kind]) >= _SAMPLE and kind != "renamed" else 1
        if ended < share:
            yield f"only {ended} of {len(by_kind[kind])} runs of {kind} ended"
    succeeded = sum(run.status == "succeeded" for run in facts.runs)
    if succeeded < 2 / 3 * len(facts.runs):
        yield f"only {succeeded} of {len(facts.runs)} runs succeeded"
    if not any(one.status == 200 for one in facts.decisions):
        yield "the operator resolved nothing"
    if not facts.spells:
        yield "no run was seen parked"
