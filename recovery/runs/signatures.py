"""For type checkers: the calls whose types follow from one of their arguments.

`WithTwin` cannot hold overloads, so each has a protocol, and a decorator that gives a twin of that type.
"""

from collections.abc import Callable, Coroutine, Iterable
from datetime import datetime
from typing import Any, Concatenate, ParamSpec, Protocol, cast, overload

from typing_extensions import TypeVar

from recovery.base.durations import Duration
from recovery.runs.definitions import Flow
from recovery.runs.handle import RunHandle
from recovery.runs.twins import awaitable, instant

P = ParamSpec("P")
Item = TypeVar("Item")
T = TypeVar("T", default=Any)
Coro = Coroutine[Any, Any, T]
Timeout = Duration | datetime | None


class Start(Protocol[P]):
    @overload
    def __call__(self, flow: Flow[..., Coro[T]], *args: P.args, **kwargs: P.kwargs) -> RunHandle[T]: ...
    @overload
    def __call__(self, flow: Flow[..., T] | str, *args: P.args, **kwargs: P.kwargs) -> RunHandle[T]: ...

    @overload
    def aio(self, flow: Flow[..., Coro[T]], *args: P.args, **kwargs: P.kwargs) -> Coro[RunHandle[T]]: ...
    @overload
    def aio(self, flow: Flow[..., T] | str, *args: P.args, **kwargs: P.kwargs) -> Coro[RunHandle[T]]: ...


class StartMany(Protocol[P]):
    @overload
    def __call__(self, flow: Flow[..., Coro[T]], *args: P.args, **kwargs: P.kwargs) -> list[RunHandle[T]]: ...
    @overload
    def __call__(self, flow: Flow[..., T] | str, *args: P.args, **kwargs: P.kwargs) -> list[RunHandle[T]]: ...

    @overload
    def aio(
        self, flow: Flow[..., Coro[T]], *args: P.args, **kwargs: P.kwargs
    ) -> Coro[list[RunHandle[T]]]: ...
    @overload
    def aio(
        self, flow: Flow[..., T] | str, *args: P.args, **kwargs: P.kwargs
    ) -> Coro[list[RunHandle[T]]]: ...


class Child(Protocol[P]):
    @overload
    def __call__(self, flow: Flow[..., Coro[T]], *args: P.args, **kwargs: P.kwargs) -> T: ...
    @overload
    def __call__(self, flow: Flow[..., T] | str, *args: P.args, **kwargs: P.kwargs) -> T: ...

    @overload
    def aio(self, flow: Flow[..., Coro[T]], *args: P.args, **kwargs: P.kwargs) -> Coro[T]: ...
    @overload
    def aio(self, flow: Flow[..., T] | str, *args: P.args, **kwargs: P.kwargs) -> Coro[T]: ...


class Map(Protocol[P]):
    @overload
    def __call__(
        self, function: Callable[[Item], Coro[T]], items: Iterable[Item], *args: P.args, **kwargs: P.kwargs
    ) -> list[T]: ...
    @overload
    def __call__(
        self, function: Callable[[Item], T], items: Iterable[Item], *args: P.args, **kwargs: P.kwargs
    ) -> list[T]: ...

    @overload
    def aio(
        self, function: Callable[[Item], Coro[T]], items: Iterable[Item], *args: P.args, **kwargs: P.kwargs
    ) -> Coro[list[T]]: ...
    @overload
    def aio(
        self, function: Callable[[Item], T], items: Iterable[Item], *args: P.args, **kwargs: P.kwargs
    ) -> Coro[list[T]]: ...


class Receive(Protocol):
    @overload
    def __call__(
        self, correlation: str, timeout: Timeout = ..., *, returns: type[T], name: str = ...
    ) -> T: ...
    @overload
    def __call__(
        self, correlation: str, timeout: Timeout = ..., *, returns: Any = ..., name: str = ...
    ) -> Any: ...

    @overload
    def aio(
        self, correlation: str, timeout: Timeout = ..., *, returns: type[T], name: str = ...
    ) -> Coro[T]: ...
    @overload
    def aio(
        self, correlation: str, timeout: Timeout = ..., *, returns: Any = ..., name: str = ...
    ) -> Coro[Any]: ...


class Compensate(Protocol):
    def __call__(self, undo: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> None: ...

    def aio(self, undo: Callable[P, Any], /, *args: P.args, **kwargs: P.kwargs) -> Coro[None]: ...


def as_start(function: Callable[Concatenate[Any, P], Any]) -> Start[P]:
    return cast(Start[P], awaitable(function))


def as_start_many(function: Callable[Concatenate[Any, P], Any]) -> StartMany[P]:
    return cast(StartMany[P], awaitable(function))


def as_child(function: Callable[Concatenate[Any, P], Any]) -> Child[P]:
    return cast(Child[P], awaitable(function))


def as_map(function: Callable[Concatenate[Any, Any, P], Any]) -> Map[P]:
    return cast(Map[P], awaitable(function))


def as_receive(function: Callable[..., Any]) -> Receive:
    return cast(Receive, awaitable(function))


def as_compensate(function: Callable[..., None]) -> Compensate:
    return cast(Compensate, instant(function))
