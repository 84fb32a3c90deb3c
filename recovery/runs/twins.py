"""Awaitable twins: `await fetch.aio(url)` beside `fetch(url)`. They can be made before Django is set up."""

import functools
import inspect
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, Protocol, TypeVar, cast

from asgiref.sync import sync_to_async
from django.db import connection

from recovery.base.own_apps import foreign_origin
from recovery.runs.context import flow_loop, in_flow

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


class WithTwin(Protocol[P, T_co]):
    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T_co: ...

    def aio(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T_co]: ...


def awaitable(function: Callable[P, T]) -> WithTwin[P, T]:
    """Give a function its twin, which an async flow must use, since the function may suspend its caller."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        if loop := flow_loop():
            loop.refuse_plain_call(_name(function))
        return function(*args, **kwargs)

    call.__wrapped__ = getattr(function, "__wrapped__", function)  # tests call an effect's own function by it
    return instant(call)


def instant(function: Callable[P, T]) -> WithTwin[P, T]:
    """Give a function its twin. It returns at once, so an async flow may call either."""

    @functools.wraps(function, updated=())
    def aio(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        call = functools.partial(function, *args, **kwargs)
        return twin_in_flow(call, _name(function)) if in_flow() else on_a_thread(call)

    vars(function)["aio"], vars(aio)["is_twin"] = aio, True
    return cast(WithTwin[P, T], function)


def is_bare_call(function: Any) -> bool:
    """Whether it is a step, an effect or the like, or its twin, with none of the flow's code around it."""
    while isinstance(function, functools.partial):
        function = function.func
    return hasattr(function, "aio") or hasattr(function, "is_twin")


class awaitable_method(Generic[P, T]):
    """`awaitable`, for a method. It may be given a twin of its own."""

    def __init__(self, method: Callable[Concatenate[Any, P], T], twin: Any = None) -> None:
        self._method, self._twin = method, twin

    def __get__(self, instance: object, owner: type) -> WithTwin[P, T]:
        bound: Any = self._method.__get__(instance, owner)
        made: WithTwin[P, T] = awaitable(bound)
        if self._twin:
            vars(made)["aio"] = self._twin.__get__(instance, owner)
        return made


def method_with_twin(twin: Any) -> Callable[[Callable[Concatenate[Any, P], T]], awaitable_method[P, T]]:
    return lambda method: awaitable_method(method, twin)


def _name(function: Callable[..., Any]) -> str:
    package = function.__module__.partition(".")[0]
    is_bides = package in ("recovery", "engagement", "humantasks", "sync") and not foreign_origin(package)
    return f"bide.{function.__name__}" if is_bides and not inspect.ismethod(function) else function.__name__


def twin_in_flow(call: Callable[[], T], name: str) -> Coroutine[Any, Any, T]:
    from recovery.runs.event_loop import twin_of

    return twin_of(call, name)


async def on_a_thread(call: Callable[[], T]) -> T:
    @sync_to_async
    def with_a_live_connection() -> T:
        if not connection.in_atomic_block:  # outside Django's requests, nothing else would replace a dead one
            connection.close_if_unusable_or_obsolete()
        return call()

    value = await with_a_live_connection()
    return cast(T, await value) if inspect.iscoroutine(value) else value
