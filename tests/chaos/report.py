"""Printing what happened, and the checker's verdict."""

from collections import Counter, defaultdict

from tests.chaos import checks, plan
from tests.chaos.checks import innocents

_EXAMPLES = 8


def _tally(items):
    return ", ".join(f"{times:,} {item}" for item, times in Counter(items).most_common()) or "none"


def report(evidence):
    """Returns the names of the checks that failed."""
    facts = checks.Facts(evidence)
    print(
        f"\nSeed {facts.seed}: {len(facts.runs):,} runs, {len(facts.struck)} faults, {facts.seconds:.0f} s\n"
    )
    outcomes = defaultdict(list)
    for run in facts.runs:
        outcomes[facts.jobs[run.key].kind if run.key else "(child)"].append(run.status)
    for kind in [*plan.DECK, *plan.LONG, "(child)"]:
        print(f"{len(outcomes[kind]):>6,}  {kind:<20}{_tally(outcomes[kind])}")
    print(f"{len(facts.runs):>6,}  {'in all':<20}{_tally(run.status for run in facts.runs)}\n")

    struck = Counter(fault.kind for fault in facts.struck)
    for kind in filter(struck.get, sorted(plan.FAULTS, key=str.lower)):
        print(f"{struck[kind]:>6}  {kind}")
    print()
    for name, items in {
        "Connections cut": (cut.moment for cut in facts.cuts),
        "Acknowledged": (one.what for one in facts.answered if one.status < 300),
        "Sent more than once": (one.what for one in facts.answered if one.tries > 1),
        "Lost a race": (one.what for one in facts.answered if one.status >= 300),
        "Tasks": (task.status for task in facts.tasks),
        "Signal waits": (call.state for call in facts.calls if call.kind == "signal"),
        "The provider took": (entry.what for entry in facts.provider),
        "Teams took": (kind for kind, _ in facts.cards if kind not in ("token", "keys")),
        "Messages": (f"{message.channel} {message.state}" for message in facts.messages),
        "Segments": (segment.closure for segment in facts.segments),
        "Noisy runs": (f"{run.flow} {run.status}" for run in facts.culprits),
        "The operator chose": (one.resolution for one in facts.decisions if one.status == 200),
        "Open recovery actions": (action.kind for action in facts.open_actions.values()),
    }.items():
        print(f"{name + ':':<23}{_tally(items)}")
    seconds, job, what, _ = max(innocents.delays(facts), default=(0, "nobody", "nothing", 0))
    excused = sum(ended - began for began, ended in innocents.excused(facts))
    print(f"{'Longest delay:':<23}{seconds:.1f} s of {facts.max_delay} s, for {job}: {what}")
    print(f"{'Delays excused for:':<23}{excused:.0f} s\n")

    found = checks.breaches(evidence)
    for check in checks.CHECKS:
        breaches = found[check.__name__]
        print(f"{'FAILED' if breaches else 'ok':<8}{check.__doc__}")
        for breach in breaches[:_EXAMPLES]:
            print(f"{'':<10}{breach}")
        if len(breaches) > _EXAMPLES:
            print(f"{'':<10}and {len(breaches) - _EXAMPLES:,} more")
    return [name for name, breaches in found.items() if breaches]
