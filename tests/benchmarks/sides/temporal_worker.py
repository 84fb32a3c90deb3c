"""One worker process of Temporal. Activities are `async` where they can be, which spares a thread."""

import asyncio
import os
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.benchmarks.sides import hang_in_effect, note_lateness


@activity.defn
async def empty(n: int) -> int:
    return n


@activity.defn
async def late(since: float) -> None:
    note_lateness(since)


@activity.defn
async def payment(n: int) -> None:
    await asyncio.to_thread(hang_in_effect)


def step(function, argument):
    """The timeout is Bide's lease. The retry policy is the default."""
    return workflow.execute_activity(function, argument, start_to_close_timeout=timedelta(seconds=15))


@workflow.defn(name="three_steps")
class ThreeSteps:
    @workflow.run
    async def run(self, n: int) -> int:
        return await step(empty, await step(empty, await step(empty, n)))


@workflow.defn(name="alarm")
class Alarm:
    @workflow.run
    async def run(self, at: float) -> None:
        await workflow.sleep(max(at - workflow.time(), 0))
        await step(late, at)


@workflow.defn(name="listen")
class Listen:
    sent = None

    @workflow.signal
    def go(self, sent: float) -> None:
        self.sent = sent

    @workflow.run
    async def run(self, n: int) -> None:
        await workflow.wait_condition(lambda: self.sent is not None)
        await step(late, self.sent)


@workflow.defn(name="pay")
class Pay:
    @workflow.run
    async def run(self, n: int) -> None:
        await step(payment, n)


async def main():
    async with Worker(
        await Client.connect(os.environ["PEER_URL"]),
        task_queue="bench",
        workflows=[ThreeSteps, Alarm, Listen, Pay],
        activities=[empty, late, payment],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        print("ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
