"""`refund.start(order=…)` and `refund.child(order=…)`, which type checkers hold to the flow's signature."""

import functools
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, overload

from recovery.base.durations import Duration
from recovery.base.set_up import set_up
from recovery.errors import Invalid, Misuse
from recovery.runs.definitions import Flow
from recovery.runs.twins import WithTwin

if TYPE_CHECKING:
    from recovery.auth.access import User
    from recovery.runs.handle import RunHandle

P = ParamSpec("P")
T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

_OPTIONS = {"start": {"key", "workspace", "labels", "priority", "started_by"}, "child": {"timeout", "name"}}


class _Start:
    """Start a run, with the flow's own arguments. It is `bide.start`, and has the same twin."""

    @overload
    def __get__(self, of: "Calls[P, Coroutine[Any, Any, T]]", owner: type) -> "WithTwin[P, RunHandle[T]]": ...
    @overload
    def __get__(self, of: "Calls[P, T]", owner: type) -> "WithTwin[P, RunHandle[T]]": ...
    def __get__(self, of: Any, owner: type) -> Any:
        return self if of is None else of._with_options().bound("start")


class _Child:
    """In a flow, start a run and park until it finishes. It is `bide.child`, and has the same twin."""

    @overload
    def __get__(self, of: "Calls[P, Coroutine[Any, Any, T]]", owner: type) -> WithTwin[P, T]: ...
    @overload
    def __get__(self, of: "Calls[P, T]", owner: type) -> WithTwin[P, T]: ...
    def __get__(self, of: Any, owner: type) -> Any:
        return self if of is None else of._with_options().bound("child")


class Calls(Generic[P, T_co]):
    start = _Start()
    child = _Child()


@dataclass(frozen=True)
class FlowOptions(Calls[P, T_co]):
    """A flow with the options for a `start` or a `child`, which could clash with its own parameters."""

    flow: Flow[P, T_co]
    given: Mapping[str, Any]

    def _with_options(self) -> "FlowOptions[P, T_co]":
        return self

    def bound(self, verb: str) -> Callable[..., Any]:
        def call(aio: bool, /, *args: Any, **kwargs: Any) -> Any:
            set_up()
            from recovery.runs import start_calls

            if unfit := sorted(self.given.keys() - _OPTIONS[verb]):
                takes = ", ".join(sorted(_OPTIONS[verb]))
                raise Misuse(f"{self.flow.name}.{verb}() has no option {unfit[0]}. It takes {takes}.")
            function = getattr(start_calls, verb)
            return (function.aio if aio else function)(
                self.flow, self._input(verb, args, kwargs), **self.given
            )

        plain = functools.partial(call, False)
        vars(plain).update(aio=functools.partial(call, True), __name__=f"{self.flow.name}.{verb}")
        return plain

    def _input(self, verb: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The arguments by name. The flow's annotations check the rest, as for any input."""
        name, signature = self.flow.name, self.flow.signature
        try:
            by_position = signature.bind_partial(*args).arguments
        except TypeError:
            most = sum(one.kind == one.POSITIONAL_OR_KEYWORD for one in signature.parameters.values())
            said = f"{name} takes at most {most} arguments by position, and was given {len(args)}"
            raise Invalid("input", said) from None
        if twice := sorted(by_position.keys() & kwargs.keys()):
            raise Invalid(f"input.{twice[0]}", "it is given both by position and by name")
        # Also for a flow that takes **kwargs, where a misplaced key would start a second run unnoticed.
        if misplaced := sorted(kwargs.keys() & _OPTIONS[verb] - signature.parameters.keys()):
            option = misplaced[0]
            raise Invalid(
                f"input.{option}",
                f"{name} has no such parameter. For the option, write {name}.options({option}=…).{verb}(…)",
            )
        return {**by_position, **kwargs}


class TypedFlow(Flow[P, T_co], Calls[P, T_co]):
    """What `@bide.flow` returns."""

    def options(
        self,
        *,
        key: str | None = None,
        workspace: str | None = None,
        labels: Mapping[str, str] | None = None,
        priority: int | None = None,
        started_by: "User" = None,
        timeout: Duration | datetime | None = None,
        name: str | None = None,
    ) -> FlowOptions[P, T_co]:
        """`timeout` and `name` are for the `child` that follows, and the others for a `start`."""
        given = {
            "key": key,
            "workspace": workspace,
            "labels": labels,
            "priority": priority,
            "started_by": started_by,
            "timeout": timeout,
            "name": name,
        }
        return FlowOptions(self, {option: value for option, value in given.items() if value is not None})

    def _with_options(self) -> FlowOptions[P, T_co]:
        return FlowOptions(self, {})
