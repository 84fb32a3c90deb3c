from tests.chaos.checks.facts import pid_of


def parked_time_not_metered(facts):
    """Parked time was never metered."""
    for spell in facts.spells:
        segments = facts.segments_of[spell.run]
        ended = spell.ended + facts.doubt(spell.ended)
        covered = any(facts.started(one) <= spell.began and ended <= one.ended_at for one in segments)
        if covered or len(spell.metered) > 1:
            yield f"{facts.job_of(facts.run[spell.run])}: it was metered while it was seen parked"
    kills = [fault for fault in facts.struck if fault.kind.startswith("kill")]
    dead_since = {pid: kill.ended + facts.skews[pid] for kill in kills for pid in kill.pids}
    for run in facts.runs:
        segments = facts.segments_of[run.id]
        total = 1000 * sum(one.ended_at - one.started_at for one in segments)
        if abs(run.compute_ms - total) > 1:
            yield f"{facts.job_of(run)}: it is billed {run.compute_ms:.0f} ms for segments of {total:.0f} ms"
        for one in segments:
            if one.closure == "worker-crash" and one.ended_at > dead_since.get(pid_of(one), one.ended_at):
                yield f"{facts.job_of(run)}: it was metered after its worker was killed"
