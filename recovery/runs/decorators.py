"""The decorators `flow`, `step`, `effect` and `transaction`.

They can be used before Django is set up, so they import the engine only when a flow calls them.
"""

import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, ParamSpec, Protocol, TypeVar, overload

from django.db.transaction import atomic

from recovery.base.durations import Duration
from recovery.errors import Misuse
from recovery.runs.context import in_flow, require_flow
from recovery.runs.definitions import FLOWS, STEPS, Effect, ErrorTypes, Policy, Step
from recovery.runs.limits import Limit
from recovery.runs.not_applied import checked_proofs
from recovery.runs.step_callers import step_caller
from recovery.runs.twins import WithTwin, awaitable
from recovery.runs.typed_flow import TypedFlow

P = ParamSpec("P")
T = TypeVar("T")


@overload
def flow(function: Callable[P, T], /) -> TypedFlow[P, T]: ...


@overload
def flow(
    *,
    name: str | None = ...,
    limit: Limit | Sequence[Limit] = ...,
    priority: int = ...,
    strict: bool | None = ...,
    title: str | None = ...,
    requesters: str | Sequence[str] | None = ...,
    visible_to: str | Sequence[str] | None = ...,
) -> Callable[[Callable[P, T]], TypedFlow[P, T]]: ...


def flow(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    limit: Limit | Sequence[Limit] = (),
    priority: int = 0,
    strict: bool | None = None,
    title: str | None = None,
    requesters: str | Sequence[str] | None = None,
    visible_to: str | Sequence[str] | None = None,
) -> Any:
    """Mark a function as a flow. It runs from the top at each resume, so its work belongs in steps.

    Within a workspace, runs of a higher priority go first. A `strict` flow fails where its body reads
    outside a step, and any other gets a warning. BIDE_STRICT sets the default. `requesters` may start it
    from a form in the inbox, which calls it `title`. `visible_to` hides its runs from all other members.
    """

    def register(function: Callable[P, T]) -> TypedFlow[P, T]:
        made = TypedFlow(function, name, [limit] if isinstance(limit, Limit) else limit, priority, strict)
        made.describe(title, requesters, visible_to)
        other = FLOWS.get(made.name, made)
        if other.file != made.file:
            raise Misuse(f"{other.file} and {made.file} both have a flow named {made.name}. Pass name=.")
        FLOWS[made.name] = made
        return made

    return register if function is None else register(function)


class Decorator(Protocol):
    @overload
    def __call__(self, function: Callable[P, Awaitable[T]], /) -> WithTwin[P, T]: ...
    @overload
    def __call__(self, function: Callable[P, T], /) -> WithTwin[P, T]: ...


@overload
def step(function: Callable[P, Awaitable[T]], /) -> WithTwin[P, T]: ...


@overload
def step(function: Callable[P, T], /) -> WithTwin[P, T]: ...


@overload
def step(
    *,
    name: str | None = ...,
    retries: int = ...,
    backoff: Duration = ...,
    timeout: Duration | None = ...,
    no_retry: ErrorTypes = ...,
    queue: str | None = ...,
) -> Decorator: ...


def step(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    retries: int = 0,
    backoff: Duration = "1s",
    timeout: Duration | None = None,
    no_retry: ErrorTypes = (),
    queue: str | None = None,
) -> Any:
    """Mark work that is safe to repeat. It runs at least once, and its result is saved.

    The flow gets an error of a `no_retry` type at once. With a `queue`, it runs on the workers started with
    `-Q` and that name. Outside a flow, or inside another step, it is an ordinary call.
    """

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        made = Step(function, name, Policy.of(retries, backoff, timeout, no_retry), queue)
        return _registered(made, step_caller(made))

    return wrap if function is None else wrap(function)


def _registered(made: Step, call: Callable[..., Any]) -> Callable[..., Any]:
    function = awaitable(functools.wraps(made.function)(call))
    STEPS[made.full_name] = made, function
    return function


@overload
def effect(function: Callable[P, Awaitable[T]], /) -> WithTwin[P, T]: ...


@overload
def effect(function: Callable[P, T], /) -> WithTwin[P, T]: ...


@overload
def effect(
    *,
    name: str | None = ...,
    retries: int = ...,
    backoff: Duration = ...,
    timeout: Duration | None = ...,
    check: Callable[..., Any] | None = ...,
    not_applied: ErrorTypes = ...,
    queue: str | None = ...,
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
    not_applied: ErrorTypes = (),
    queue: str | None = None,
) -> Any:
    """Mark work that must not be repeated. It runs at most once, and an unknown outcome goes to review.

    Only `NotApplied` is retried. An error of a `not_applied` type also proves that nothing happened, and the
    flow gets it at once. After an unknown outcome `check` gets the same arguments, and returns the result if
    the effect happened, or raises `NotApplied` if it did not.
    """

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        made = Effect(
            function, name, Policy.of(retries, backoff, timeout, checked_proofs(not_applied)), check, queue
        )

        def call(*args: Any, **kwargs: Any) -> Any:
            require_flow(f"The effect {made.name}")
            from recovery.runs.effects import run_effect

            return run_effect(made, args, kwargs)

        return _registered(made, call)

    return wrap if function is None else wrap(function)


@overload
def transaction(function: Callable[P, T], /) -> WithTwin[P, T]: ...


@overload
def transaction(
    *, name: str | None = ..., retries: int = ..., backoff: Duration = ..., no_retry: ErrorTypes = ...
) -> Decorator: ...


def transaction(
    function: Any = None,
    /,
    *,
    name: str | None = None,
    retries: int = 0,
    backoff: Duration = "1s",
    no_retry: ErrorTypes = (),
) -> Any:
    """Mark writes to the default database. They commit with the call's record, and so happen exactly once.

    It must make no outside call. Outside a flow, or inside a step, it is an ordinary atomic call.
    """

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        made = Step(function, name, Policy.of(retries, backoff, None, no_retry))
        inner = inspect.unwrap(function)
        if inspect.iscoroutinefunction(inner) or inspect.isgeneratorfunction(inner):
            raise Misuse(
                f"The transaction {made.name} must be a plain `def`. Await it as {made.name}.aio(…)."
            )

        def call(*args: Any, **kwargs: Any) -> Any:
            if not in_flow():
                return atomic(function)(*args, **kwargs)
            from recovery.runs.atomic_steps import run_transaction

            return run_transaction(made, args, kwargs)

        return _registered(made, call)

    return wrap if function is None else wrap(function)
