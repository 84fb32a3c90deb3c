"""The decorators `flow`, `step` and `effect`. They can be used before Django is set up."""

import difflib
import functools
import inspect
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Generic, ParamSpec, Protocol, TypeVar, overload

from recovery.durations import Duration, parse_duration
from recovery.errors import Invalid, Misuse
from recovery.retry import Retry
from recovery.runs.annotations import Annotated
from recovery.runs.context import current_branch, in_flow
from recovery.runs.fingerprint import fingerprint
from recovery.runs.limits import Limit
from recovery.values import canonical

P = ParamSpec("P")
T = TypeVar("T")

FLOWS: dict[str, "Flow[..., Any]"] = {}
# These two are by full name. A compensation may name any of the first, and tools are only in the second.
STEPS: dict[str, tuple["Step", Callable[..., Any]]] = {}  # with the function that a flow calls
EFFECT_STEPS: dict[str, "Effect"] = {}


class Flow(Annotated, Generic[P, T]):
    """A function that can be started as a run. Called directly, it runs inline."""

    final = True
    internal = False  # Bide's own: nobody may start it by name

    def __init__(
        self,
        function: Callable[P, T],
        name: str | None,
        limits: Sequence[Limit] = (),
        priority: int = 0,
        strict: bool | None = None,
    ) -> None:
        super().__init__(function, name)
        self.limits, self.priority = tuple(limits), checked_priority(priority)
        self.strict, self.definition = strict, fingerprint(function)
        for limit in self.limits:
            if limit.per is not None and limit.per not in self.signature.parameters:
                raise Invalid("per", f"{self.name} has no parameter named {limit.per!r}")
        functools.update_wrapper(self, function, updated=())
        if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
            raise Misuse(f"The flow {self.name} must be a plain `def`. Its steps may be `async def`.")
        kinds = {parameter.kind for parameter in self.signature.parameters.values()}
        if kinds & {inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL}:
            raise Misuse(f"The flow {self.name} gets its input by name, so it cannot take *args or `/`.")
        self.file = Path(inspect.unwrap(function).__code__.co_filename).resolve()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> T:
        result: T = self.function(*args, **kwargs)
        return result


def checked_priority(priority: Any) -> int:
    if not isinstance(priority, int) or not -1000 <= priority <= 1000:
        raise Invalid("priority", "it must be a whole number from -1000 to 1000")
    return priority


def startable() -> list[str]:
    return sorted(name for name, flow in FLOWS.items() if not flow.internal)


def find_flow(flow: "Flow[..., Any] | str") -> "Flow[..., Any]":
    if isinstance(flow, Flow):
        return flow
    if not isinstance(flow, str):
        raise Invalid("flow", "give a function marked with @bide.flow, or its name")
    if flow in FLOWS and not FLOWS[flow].internal:
        return FLOWS[flow]
    near = difflib.get_close_matches(flow[:200].lower(), startable(), 1)
    hint = f"did you mean {near[0]}?" if near else "is its module listed in BIDE_FLOWS?"
    raise Invalid("flow", f"there is no flow named {flow[:200]!r}: {hint}")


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


@dataclass(frozen=True)
class Policy:
    retry: Retry
    timeout: timedelta | None

    @classmethod
    def of(cls, retries: int, backoff: Duration, timeout: Duration | None) -> "Policy":
        if not isinstance(retries, int) or retries < 0:
            raise Invalid("retries", "it must be a whole number, 0 or more")
        first = parse_duration(backoff, "backoff")
        return cls(
            Retry(retries + 1, first, cap=max(first, timedelta(hours=1))),
            None if timeout is None else parse_duration(timeout, "timeout"),
        )


class Step(Annotated):
    def __init__(self, function: Callable[..., Any], name: str | None, policy: Policy) -> None:
        super().__init__(function, name)
        self.policy = policy
        self.full_name = f"{function.__module__}.{self.name}"

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """By name and without defaults, so that a deploy may add a parameter."""
        return canonical(self.signature.bind(*args, **kwargs).arguments, f"the arguments of {self.name}")


class Effect(Step):
    """Making one registers it, so that a result which a reviewer gives can be checked."""

    def __init__(
        self, function: Callable[..., Any], name: str | None, policy: Policy, check: Callable[..., Any] | None
    ) -> None:
        super().__init__(function, name, policy)
        self.check = check
        EFFECT_STEPS[self.full_name] = self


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
            current_branch(f"The effect {made.name}")
            from recovery.runs.effects import run_effect

            return run_effect(made, args, kwargs)

        STEPS[made.full_name] = made, call
        return call

    return wrap if function is None else wrap(function)
