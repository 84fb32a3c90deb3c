import asyncio

import bide


def as_flow(body):
    """A flow of a test's own. The next test does not see it."""
    return bide.flow(name="f")(body)


def beside_a_failure(flows, call, *, in_its_own_code=False, before=lambda: None):
    """Fail a run whose TaskGroup also awaits `call()`. Returns it, and a function that mends the fault."""
    faults = ["one"]

    def check() -> None:
        assert not faults

    step = bide.step(check)

    async def body():
        async with asyncio.TaskGroup() as tasks:
            task = tasks.create_task(call())
            await bide.receive.aio("fail")
            check() if in_its_own_code else await step.aio()
        return str(task.result())

    run = flows.start(as_flow(body))
    before()
    flows.signal("fail")
    assert run.status == "failed", run.reason
    return run, faults.clear
