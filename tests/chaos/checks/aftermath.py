# A repository's next sync, and the removal in an hour of a file whose worker stopped while storing it.
_FOR_LATER = ("sync.due", "transfer.remove_file")
_END_A_WORKER = ("a step segfaults", "a body spins")


def doctor_clean_and_database_quiet(facts):
    """Afterwards `bide doctor` is clean and the database is quiet."""
    yield from (f"doctor: {line}" for line in facts.doctor)
    if not facts.quiet:
        yield "Bide never fell silent with nothing left to do"
    for deadline in facts.deadlines:
        if deadline.kind not in _FOR_LATER or deadline.failures:
            yield f"the deadline {deadline.kind} {deadline.key} is left. {deadline.last_error}"
    doomed = {pid for fault in facts.struck if fault.kind in _END_A_WORKER for pid in fault.pids}
    yield from (
        f"{one.name} exited unasked, with {one.status}" for one in facts.died if one.pid not in doomed
    )
    yield from (f"{name} never finished draining" for name in facts.undrained)
