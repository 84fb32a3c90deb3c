"""A short history comes with its run's claim, and is the one that a worker would have loaded."""

from decimal import Decimal

import pytest

import bide
from recovery.runs.outcomes import load_history
from recovery.runs.warm import LEAST_CALLS
from recovery.worker.run_loop import claim_next_run


@bide.step
def quoted(size: int) -> dict[str, Decimal]:
    return {'é"\\\n\x00😀' + "x" * size: Decimal("120.10")}


@bide.step(retries=0)
def declined():
    raise ValueError("declined")


@bide.flow
def with_history(steps: int, size: int = 0):
    for _ in range(steps):
        quoted(size)
    return bide.receive("go")


@bide.flow
def with_every_state():
    with pytest.raises(ValueError, match="declined"):
        declined()
    bide.race(lambda: bide.receive("never"), lambda: quoted(0))
    bide.gather(lambda: bide.sleep("1d"), lambda: bide.receive("go"))


def woken(flows, flow, **input):
    flows.start(flow, input)
    bide.signal("go", 1.10)
    return claim_next_run().lease


@pytest.mark.parametrize(
    ("flow", "input"), [(with_every_state, {}), (with_history, {"steps": LEAST_CALLS - 2})]
)
def test_it_equals_the_loaded_one(flows, flow, input):
    lease = woken(flows, flow, **input)
    claimed, loaded = lease.history, load_history(lease.run_id, lease.id)
    assert len(loaded.calls) > 3
    assert claimed._replace(calls=[*map(vars, claimed.calls)]) == loaded._replace(
        calls=[*map(vars, loaded.calls)]
    )


@pytest.mark.parametrize("input", [{"steps": LEAST_CALLS - 1}, {"steps": 2, "size": 20_000}])
def test_a_long_or_large_one_stays_behind(flows, input):
    assert woken(flows, with_history, **input).history is None
