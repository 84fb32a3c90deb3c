"""What the decorators declare: flows, steps and effects, and the registries that hold them by name."""

import copy
import difflib
import functools
import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Generic, ParamSpec, TypeVar, cast

from recovery.base.durations import Duration, parse_duration
from recovery.base.people import parse_name
from recovery.base.queue_names import declare_queue
from recovery.base.retry import Retry
from recovery.errors import Invalid, Misuse, NotApplied
from recovery.runs.annotations import AnnotatedFunction
from recovery.runs.context import CURRENT_RUN
from recovery.runs.fingerprint import fingerprint
from recovery.runs.limits import Limit
from recovery.values import canonical, checked_text
from recovery.values.differences import differences

P = ParamSpec("P")
T_co = TypeVar("T_co", covariant=True)

FLOWS: dict[str, "Flow[..., Any]"] = {}
# These two are by full name. A compensation may name any of the first, and tools are only in the second.
STEPS: dict[str, tuple["Step", Callable[..., Any]]] = {}  # with the function that a flow calls
EFFECT_STEPS: dict[str, "Effect"] = {}


People = str | Sequence[str] | None


class Flow(AnnotatedFunction, Generic[P, T_co]):
    """A function that can be started as a run. Called directly, it runs inline."""

    final = True
    internal = False  # Bide's own: nobody may start it by name
    title = ""
    # Both name people as a task's `to` does. None means no start form, and visible to every member.
    requesters: tuple[str, ...] | None = None
    visible_to: tuple[str, ...] | None = None

    def __init__(
        self,
        function: Callable[P, T_co],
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
        if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
            raise Misuse(f"The flow {self.name} cannot yield. To send items as it goes, use bide.stream().")
        self.is_async = inspect.iscoroutinefunction(inspect.unwrap(function))
        if not self.takes_names:
            raise Misuse(f"The flow {self.name} gets its input by name, so it cannot take *args or `/`.")
        self.file = Path(inspect.unwrap(function).__code__.co_filename).resolve()

    def describe(self, title: str | None, requesters: People, visible_to: People) -> None:
        self.title = "" if title is None else checked_text(title, "title", 200)
        self.requesters, named = _people(requesters, "requesters"), _people(visible_to, "visible_to")
        self.visible_to = named and tuple(parse_name(name.strip(), "visible_to") for name in named)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> T_co:
        result: T_co = self.function(*args, **kwargs)
        return result


def _people(given: People, field: str) -> tuple[str, ...] | None:
    names = given if isinstance(given, list | tuple) else [given]
    return None if given is None else tuple(checked_text(name, field) for name in names)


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


ErrorTypes = type[BaseException] | Iterable[type[BaseException]]


def error_types(given: ErrorTypes, option: str) -> tuple[type[BaseException], ...]:
    kinds = tuple(given) if isinstance(given, tuple | list | set | frozenset) else (given,)
    if not all(isinstance(kind, type) and issubclass(kind, BaseException) for kind in kinds):
        raise Invalid(option, f"give classes of errors, as in {option}=(CardDeclined,)")
    return cast(tuple[type[BaseException], ...], kinds)


@dataclass(frozen=True)
class Policy:
    retry: Retry
    timeout: timedelta | None
    no_retry: tuple[type[BaseException], ...] = ()

    @classmethod
    def of(
        cls, retries: int, backoff: Duration, timeout: Duration | None, no_retry: ErrorTypes = ()
    ) -> "Policy":
        if not isinstance(retries, int) or retries < 0:
            raise Invalid("retries", "it must be a whole number, 0 or more")
        first = parse_duration(backoff, "backoff")
        return cls(
            Retry(retries + 1, first, cap=max(first, timedelta(hours=1))),
            None if timeout is None else parse_duration(timeout, "timeout"),
            error_types(no_retry, "no_retry"),
        )

    def may_retry(self, error: BaseException) -> bool:
        return not (isinstance(error, self.no_retry) or (isinstance(error, NotApplied) and not error.retry))


ONCE = Policy(Retry(attempts=1), None)


class Step(AnnotatedFunction):
    # Whether it is one of Bide's own, which are quick. It then runs on the flow's thread, and its connection.
    in_place = False
    acts = False  # whether it sets another run going, which might take the place of a cancelled effect

    def __init__(
        self, function: Callable[..., Any], name: str | None, policy: Policy, queue: str | None = None
    ) -> None:
        super().__init__(function, name)
        self.policy = policy
        self.full_name = f"{function.__module__}.{self.name}"
        kinds = {parameter.kind for parameter in self.signature.parameters.values()}
        is_simple = kinds <= {inspect.Parameter.POSITIONAL_OR_KEYWORD}
        self._positional = tuple(self.signature.parameters) if is_simple else None
        self.queue = "" if queue is None else declare_queue(queue)
        if self.queue and CURRENT_RUN.get():
            raise Misuse(
                f"{self.name} has a queue, whose workers must import it. Define it outside the flow."
            )
        if self.queue and not self.takes_names:
            raise Misuse(
                f"{self.name} has a queue and gets its input by name, so it cannot take *args or `/`."
            )

    def encode_call(self, /, *args: Any, **kwargs: Any) -> str:
        """A call's arguments for another worker, which must get just what the flow and a check have."""
        given = self.signature.bind_partial(*args).arguments | kwargs
        saved = self.input.prepare_whole(given, "input")
        for change in differences(given, self.input.restore(saved, "input")):
            if not change.slight:
                raise Invalid(
                    change.place("input"), f"on its queue, {change.cause}. Annotate it with its class"
                )
        return saved.text

    def copy(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments, out of reach of the branches that run before the call does."""
        return copy.deepcopy((args, kwargs))

    def arguments(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        """A call's canonical arguments, by name and without defaults, so a deploy may add a parameter."""
        if not kwargs and self._positional is not None and len(args) == len(self._positional):
            named = dict(zip(self._positional, args, strict=True))  # the usual case, and `bind` is slow
        else:
            named = self.signature.bind(*args, **kwargs).arguments
        return canonical(named, f"the arguments of {self.name}")


class Effect(Step):
    """A step that runs at most once. It registers itself, so that an operator's result can be validated."""

    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        policy: Policy,
        check: Callable[..., Any] | None,
        queue: str | None = None,
    ) -> None:
        super().__init__(function, name, policy, queue)
        self.check = check
        EFFECT_STEPS[self.full_name] = self
