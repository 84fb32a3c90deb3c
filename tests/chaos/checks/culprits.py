from tests.chaos.checks.facts import grouped

# For each flow that must not succeed: its status, and its recovery action or a word of its reason.
_FATES = {
    "segfault": ("blocked", "crash_loop"),
    "swallow": ("blocked", "stuck_flow"),
    "spin": ("blocked", "stuck_flow"),
    "raw_begin": ("failed", "Misuse"),
    "timed_out": ("failed", "TimedOut"),
}
# The most of each thing that a fault may have seen.
_BOUNDS = {
    "connections kept": 0,
    "webhooks unsent": 0,
    "polls unanswered": 0,
    "Redis clients added": 50,  # the pools of five processes may grow meanwhile
    "replies other than 503": 0,
}
_DRAINED = 70  # the status of a worker that has a thread it cannot stop


def faults_stayed_where_they_began(facts):
    """Each noisy run met its own end, with its cause, and took at most one worker with it."""
    for run in facts.culprits:
        status, cause = _FATES.get(run.flow.removeprefix("noisy_"), ("succeeded", ""))
        if run.status != status or cause not in f"{run.actions} {run.stop_reason}":
            yield f"{run.key}: it is {run.status}, not {status} {cause}. {run.stop_reason}"
    started = grouped(facts.culprits, lambda run: run.key.split()[0])
    for fault in facts.struck:
        for what, most in _BOUNDS.items():
            if fault.seen.get(what, 0) > most:
                yield f"{fault.kind}: {fault.seen[what]} {what}"
        if "job" in fault.seen and not started[fault.seen["job"]]:
            yield f"{fault.kind}: it has no run"
        exits = [one.status for one in facts.died if one.pid in fault.pids]
        if fault.kind == "a step segfaults" and len(exits) > 1:
            yield f"{fault.kind}: it killed {len(exits)} workers"
        if fault.kind == "a body spins" and exits != [_DRAINED]:
            yield f"{fault.kind}: workers exited with {exits}, not one with {_DRAINED}"
        if fault.kind == "a step holds the GIL" and len(fault.pids) != 1:
            yield f"{fault.kind}: it ran {len(fault.pids)} times"
