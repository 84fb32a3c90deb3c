"""A long agent run: are model calls repeated, and does a resume slow down as the history grows?

A real agent of each framework, with a scripted model, asks for one refund in each turn on a real worker.
A resume is the compute segment that follows an approval: the replay, the check, the call, one model call and
the next proposal. A short run first warms the worker up. Each figure is the median of several runs.

    python -m tests.benchmarks.bench_agents [TURNS [RUNS]]
"""

import functools
import statistics
import sys

import bide
from tests.benchmarks.rig import report, rig
from tests.humantasks.agents.scripted import FRAMEWORKS
from tests.support.ledger import eventually, ledger


@bide.tool(risk="high", target="order", approvers="group:finance")
def bench_refund(order: str, cents: int) -> str:
    """Refund an order."""
    return f"refunded {cents} for {order}"


@functools.cache
def _agent(framework, turns):
    def script(heard):
        ledger.note(bide.run_id())
        return (
            "Done." if len(heard) == turns else [("bench_refund", {"order": f"A-{len(heard)}", "cents": 900})]
        )

    return FRAMEWORKS[framework](script, [bench_refund])


@bide.flow
def bench_agent(framework: str, turns: int) -> str:
    return bide.run_agent(_agent(framework, turns), "Refund every late order.", max_turns=turns + 1)


def _run(framework, turns, approver):
    """The model calls made up to the last approval, and the time of each resume."""
    from humantasks.models import Task
    from humantasks.tasks import completion
    from recovery.models import Segment

    run = bide.start(bench_agent, {"framework": framework, "turns": turns})
    for _ in range(turns):
        task = eventually(Task.objects.filter(run_id=run.id, run__status="waiting", status="open").first)
        asked = ledger.count(str(run.id))
        completion.complete(task, approver, "approved", extra={"plan_hash": task.wait.round.plan_hash})
    assert run.result(60) == "Done." and ledger.count(str(run.id)) == asked + 1
    return asked, [one.compute_ms for one in Segment.objects.filter(run_id=run.id).order_by("started_at")][1:]


def main(turns=50, runs=3):
    with rig() as cluster:
        from tests.support.api import person

        approver = person("ann", groups=["finance"])
        cluster.worker("tests.benchmarks.bench_agents")
        for framework in FRAMEWORKS:
            _run(framework, 2, approver)
            calls, resumes = zip(*(_run(framework, turns, approver) for _ in range(runs)), strict=True)
            # The very last resume only writes the closing text, so the one before it may be the longer.
            first, *ending = (statistics.median(times[index] for times in resumes) for index in (0, -2, -1))
            last = max(ending)
            measure = f"{framework}: model calls in {turns} approved turns"
            report(measure, f"{max(calls)}, and 1 to close", f"exactly {turns}", set(calls) == {turns})
            figure = f"{last / first:.1f} ({last:.0f} / {first:.0f} ms)"
            report(f"{framework}: last resume / first", figure, "at most 3", last <= 3 * first)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
