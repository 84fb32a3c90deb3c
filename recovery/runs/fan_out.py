"""`gather` and `map`: branches that all run to their end."""

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, TypeVar

from recovery.errors import Invalid
from recovery.models import CallState
from recovery.runs.branch import MAX_CALLS, Branch, current_branch
from recovery.runs.event_loop import to_completion
from recovery.runs.fibers import Ending, new_fiber
from recovery.runs.history import Record
from recovery.runs.monitor import unmonitored
from recovery.runs.scheduler import Fiber, Lane
from recovery.runs.siblings import hide_behind_first
from recovery.runs.signatures import as_map
from recovery.runs.twins import awaitable, is_bare_call

Item = TypeVar("Item")


def checked_callables(name: str, callables: Iterable[Any]) -> None:
    if not all(callable(one) for one in callables):
        raise Invalid(
            name,
            "give it callables, each as an argument of its own, as in `lambda: step(x)`, not their results",
        )


@awaitable
def gather(*callables: Callable[[], Any], name: str = "gather", concurrency: int | None = None) -> list[Any]:
    """Run every callable, and return their results in order. Their waits overlap.

    With `concurrency`, so many are in progress at a time, and their steps overlap too.
    If one raises, the others still finish. Then the first error is raised.
    """
    parent = current_branch("bide.gather()")
    checked_callables(name, callables)
    return _run_all(parent, name, list(callables), concurrency)


@as_map
def map(
    function: Callable[[Item], Any], items: Iterable[Item], concurrency: int = 10, *, name: str = "map"
) -> list[Any]:
    """Call the function for each item, `concurrency` at a time, and return the results in the items' order.

    If one raises, the others still finish. Then the first error is raised.
    """
    parent = current_branch("bide.map()")
    if not callable(function):
        raise Invalid("function", "give a step or another function first, and then the items")
    if isinstance(items, set | frozenset | str | bytes) or not isinstance(items, Iterable):
        raise Invalid("items", "give a list, or another iterable with a fixed order, such as sorted(a_set)")
    calls = [partial(function, item) for item, _ in zip(items, range(MAX_CALLS + 1), strict=False)]
    if len(calls) > MAX_CALLS:
        raise Invalid("items", f"give at most {MAX_CALLS:,}. Map over batches, or use child runs")
    return _run_all(parent, name, calls, 0 if concurrency is None else concurrency)


def _recorded_concurrency(parent: Branch, name: str, wanted: int, size: int) -> tuple[str, int]:
    """The branches' stem, and the bound that they began under, on which their order depends."""
    if type(wanted) is not int or wanted < 1:
        raise Invalid("concurrency", "it must be a whole number, 1 or more")
    record = parent.match_call("map", name, "")
    stem = parent.stem(name, record.count)
    if record.state is None:
        began_unbounded = any(call.branch.startswith(stem) for call in parent.replay.calls.unmatched)
        record.state, record.result = (
            CallState.SUCCEEDED,
            str(max(size, wanted) if began_unbounded else wanted),
        )
        record.summary = f"{size:,} items, {record.result} at a time"
        parent.replay.save_marker(record)
    return stem, json.loads(record.result)


@unmonitored
def _run_all(parent: Branch, name: str, callables: list[Any], concurrency: int | None) -> list[Any]:
    scheduler, size = parent.replay.scheduler, len(callables)
    if concurrency is None:
        stem, at_once = parent.stem(name, parent.count(name)), size
    else:
        stem, at_once = _recorded_concurrency(parent, name, concurrency, size)
    starter, endings, upcoming = scheduler.current, dict[int, Ending](), iter(range(at_once, size))
    in_results: list[Record] = []  # the effects of which the flow learns from these results

    def fiber_for(index: int) -> Fiber:
        branch = parent.child(f"{stem}{index + 1}")
        work = partial(to_completion, callables[index])
        fiber = new_fiber(branch, work, partial(ended, index), starter)
        fiber.lane = starter.lane if concurrency is None else Lane()
        return fiber

    def ended(index: int, ending: Ending) -> None:
        endings[index], effects = ending, scheduler.current.effects
        starter.effects.update(effects)
        if effects and (ending.value is not None or is_bare_call(callables[index])):
            in_results.extend(effects)
        if (following := next(upcoming, None)) is not None:
            scheduler.start([fiber_for(following)], first=True)
        elif len(endings) == size:
            scheduler.wake(starter, first=True)

    if size:
        scheduler.start([fiber_for(index) for index in range(min(at_once, size))], first=True)
        scheduler.sleep()
    if starter.cancelled:
        starter.late_effects.extend(in_results)
    errors = [error for index in range(size) if (error := endings[index].error) is not None]
    hide_behind_first(parent.replay, errors)
    return [endings[index].unwrap() for index in range(size)]
