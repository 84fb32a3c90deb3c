"""The flows of `bench_limits`."""

import bide

SIZE = 900_000


@bide.step
def work() -> None:
    pass


@bide.flow
def plain() -> None:
    work()


@bide.flow(limit=bide.Limit(concurrency=1, per="key", keep=True))
def held(key: str) -> None:
    bide.receive("never")


@bide.flow(limit=bide.Limit(concurrency=1))
def in_turn() -> None:
    work()


@bide.step
def fetch(number: int) -> str:
    return f"{number:05}" * (SIZE // 5)


@bide.flow
def large(results: int) -> int:
    total = sum(len(fetch(number)) for number in range(results))
    bide.receive("go")
    return total
