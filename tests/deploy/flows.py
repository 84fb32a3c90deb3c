"""The flows that real workers run in these tests."""

import signal

from celery import signals

import bide
from tests.support.ledger import ledger


@bide.effect
def deploy_pay(name: str) -> str:
    ledger.note(f"paid {name}")
    return name


@bide.step
def deploy_hold() -> None:
    ledger.hold("holding")


@bide.flow
def deploy_held() -> None:
    deploy_hold()


@bide.flow
def deploy_parked(on: str) -> str:
    deploy_pay(f"before {on}")
    if on == "a timer":
        bide.sleep("3 days")
    elif on == "a signal":
        bide.receive("go")
    elif on == "a person":
        bide.ask("Go on?", to="group:finance")
    elif on == "a child":
        bide.child(deploy_child, {})
    else:
        bide.sleep(0.2)
    return deploy_pay(f"after {on}")


@bide.flow
def deploy_child() -> None:
    bide.receive("go, child")


@signals.worker_ready.connect
def _drop_a_queue_when_told(sender, **_):
    signal.signal(signal.SIGUSR2, lambda *_: sender.call_soon(sender.cancel_task_queue, "io"))
