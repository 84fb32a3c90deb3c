"""Whatever a step raises reaches its flow, and takes it down the same path in every process."""

import pytest

import bide
from tests.recovery import error_flows
from tests.recovery.error_samples import SAMPLES, UNRULY
from tests.support.flows import as_flow
from tests.support.ledger import eventually

KINDS = UNRULY | {name: SAMPLES[name] for name in ("falsy", "exit", "cancelled")}


@pytest.mark.parametrize("timeout", [None, "1m"])
@pytest.mark.parametrize("style", ["def", "async def"])
def test_no_kind_of_error_is_lost_or_changed_on_its_way_out_of_a_step(flows, style, timeout):
    def fail(name: str) -> None:
        raise KINDS[name][0]()

    async def fail_later(name: str) -> None:
        fail(name)

    step, seen = bide.step(timeout=timeout)(fail if style == "def" else fail_later), {}

    @as_flow
    def careful() -> None:
        for name, (make, read) in KINDS.items():
            try:
                step(name)
            except bide.StepFailed as error:
                seen[name] = isinstance(error, type(make())) and read(error)

    assert flows.start(careful).status == "succeeded"
    assert seen == {name: read(make()) for name, (make, read) in KINDS.items()}


class Awkward(Exception):
    def __len__(self):
        return 0

    def __getattr__(self, name):
        raise KeyError(name)


@pytest.mark.parametrize("branches", [bide.gather, bide.race])
def test_an_awkward_error_of_the_flows_own_fails_its_run(flows, branches):
    def fail():
        raise Awkward("no")

    run = flows.start(as_flow(lambda: branches(fail)))
    assert (run.status, run.reason) == ("failed", "Awkward: no")


def test_a_class_made_anew_in_each_except_clause_does_not_replay_for_ever(flows):
    def fresh():
        made.append(type("Fresh", (LookupError,), {}))
        return made[-1]

    @bide.step
    def fail() -> None:
        raise fresh()()

    @as_flow
    def careful() -> str:
        try:
            fail()
        except fresh():
            return "its own"
        except LookupError:
            return "its base"

    made = []
    assert flows.start(careful).result == "its base"


def test_a_fresh_worker_catches_classes_that_it_loads_only_in_the_except_clause(cluster):
    run = bide.start(error_flows.late_classes)
    for signal in ("go", "go on"):
        cluster.worker(error_flows.__name__)
        eventually(lambda: run.status == "waiting")
        cluster.kill_all()
        bide.signal(signal)
    cluster.worker(error_flows.__name__)
    assert run.result(60) == ["missing a.txt", "invalid"]
