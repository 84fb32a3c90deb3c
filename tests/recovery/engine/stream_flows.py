import bide
from tests.support.ledger import ledger


@bide.step
def _write() -> None:
    bide.publish("step", "writing")
    for word in ("one", "two"):
        bide.stream("text", word)
    ledger.hold("writing")
    bide.stream("text", "three")


@bide.flow(name="streams_write")
def write() -> None:
    bide.stream("text", "title")
    _write()


@bide.step
def _count(number: int) -> None:
    for token in range(40):
        bide.stream("text", [number, token])
    ledger.hold("counted")


@bide.flow(name="streams_many")
def many() -> None:
    bide.map(_count, range(50), concurrency=50)


@bide.flow(name="streams_turns")
def turns(count: int) -> None:
    for turn in range(count):
        bide.stream("turns", turn)
        bide.sleep(0.001)


@bide.flow(name="streams_typed")
def total(count: int) -> int:
    return sum(bide.receive("cents", "1h", returns=int) for _ in range(count))
