"""The decorators `flow`, `step` and `effect`.

They can be used before Django is set up, so they import the engine only when a flow calls them.
"""

import functools
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from recovery.base.durations import Duration
from recovery.errors import Misuse
from recovery.runs.context import in_flow, require_flow
from recovery.runs.definitions import FLOWS, STEPS, Effect, Flow, Policy, Step
from recovery.runs.limits import Limit

P = ParamSpec("P")
T = TypeVar("T")


@overload
def flow(function: Callable[P, T], /) -> Flow[P, T]: ...


@overload
def flow(
    *,
    name: str | None = ...,
    limit: Limit | Sequence[Limit] = ...,
    priority: int = ...,
    strict: bool | None = ...,
) -> Callable[[Callable[P, T]], Flow[P, T]]: ...


def flow(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    limit: Limit | Sequence[Limit] = (),
    priority: int = 0,
    strict: bool | None = None,
) -> Any:
    """Mark a function as a flow. It runs from the top at each resume, so its work belongs in steps.

    Within a workspace, runs of a higher priority go first. A `strict` flow fails where its body reads
    outside a step, and any other gets a warning. BIDE_STRICT sets the default.
    """

    def register(function: Callable[P, T]) -> Flow[P, T]:
        made = Flow(function, name, [limit] if isinstance(limit, Limit) else limit, priority, strict)
        other = FLOWS.get(made.name, made)
        if other.file != made.file:
            raise Misuse(f"{other.file} and {made.file} both have a flow named {made.name}. Pass name=.")
        FLOWS[made.name] = made
        return made

    return register if function is None else register(function)


class Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Awaitable[T]], /) -> Callable[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> Callable[P, T]: ...


@overload
def step(function: Callable[P, Awaitable[T]], /) -> Callable[P, T]: ...


@overload
def step(function: Callable[P, T], /) -> Callable[P, T]: ...


@overload
def step(
    *, name: str | None = ..., retries: int = ..., backoff: Duration = ..., timeout: Duration | None = ...
) -> Decorator: ...


def step(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    retries: int = 0,
    backoff: Duration = "1s",
    timeout: Duration | None = None,
) -> Any:
    """Mark work that is safe to repeat. It runs at least once, and its result is saved.

    Outside a flow, or inside another step, it is an ordinary call.
    """

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        made = Step(function, name, Policy.of(retries, backoff, timeout))

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            if not in_flow():
                return function(*args, **kwargs)
            from recovery.runs.steps import run_step

            return run_step(made, args, kwargs)

        STEPS[made.full_name] = made, call
        return call

    return wrap if function is None else wrap(function)


@overload
def effect(function: Callable[P, Awaitable[T]], /) -> Callable[P, T]: ...


@overload
def effect(function: Callable[P, T], /) -> Callable[P, T]: ...


@overload
def effect(
    *,
    name: str | None = ...,
    retries: int = ...,
    backoff: Duration = ...,
    timeout: Duration | None = ...,
    check: Callable[..., Any] | None = ...,
) -> Decorator: ...


def effect(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    retries: int = 3,
    backoff: Duration = "1s",
    timeout: Duration | None = None,
    check: Callable[..., Any] | None = None,
) -> Any:
    """Mark work that must not be repeated. It runs at most once, and an unknown outcome goes to review.

    Only `NotApplied` is retried. After an unknown outcome `check` gets the same arguments, and returns the
    result if the effect happened, or raises `NotApplied` if it did not.
    """

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        made = Effect(function, name, Policy.of(retries, backoff, timeout), check)

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            require_flow(f"The effect {made.name}")
            from recovery.runs.effects import run_effect

            return run_effect(made, args, kwargs)

        STEPS[made.full_name] = made, call
        return call

    return wrap if function is None else wrap(function)
