"""The decorator `tool`. It can be used before Django is set up, so it imports the engine only when called."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar, overload

from humantasks.agents.plans import Risk
from humantasks.agents.tools import DEFER, TOOLS, Terms, Tool
from recovery.base.durations import Duration, parse_duration
from recovery.errors import Invalid
from recovery.runs.context import require_flow
from recovery.runs.decorators import Decorator
from recovery.runs.definitions import Policy
from recovery.runs.twins import WithTwin, awaitable

P = ParamSpec("P")
T = TypeVar("T")


@overload
def tool(function: Callable[P, T], /) -> WithTwin[P, T]: ...


@overload
def tool(
    *,
    risk: Risk = ...,
    target: str | Callable[..., Any] = ...,
    approvers: str | Sequence[str] = ...,
    quorum: int = ...,
    secret: Sequence[str] = ...,
    self_approval: bool = ...,
    approval_timeout: Duration | None = ...,
    name: str | None = ...,
    retries: int = ...,
    backoff: Duration = ...,
    timeout: Duration | None = ...,
    check: Callable[..., Any] | None = ...,
) -> Decorator: ...


def tool(
    function: Any = None,
    /,
    *,
    risk: Risk = "medium",
    target: str | Callable[..., Any] = "",
    approvers: str | Sequence[str] = (),
    quorum: int = 1,
    secret: Sequence[str] = (),
    self_approval: bool = True,
    approval_timeout: Duration | None = None,
    name: str | None = None,
    retries: int = 3,
    backoff: Duration = "1s",
    timeout: Duration | None = None,
    check: Callable[..., Any] | None = None,
) -> Any:
    """Mark an effect that runs only as approved. A call that does not run raises `ToolRefused`.

    `target` is a parameter's name, a template such as "orders/{order}", or a function of the arguments.
    The last four options are those of `effect`.
    """
    if not isinstance(quorum, int) or quorum < 1:
        raise Invalid("quorum", "it must be a whole number, 1 or more")
    wait_limit = None if approval_timeout is None else parse_duration(approval_timeout, "approval_timeout")

    def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
        made = Tool(
            function,
            name,
            Policy.of(retries, backoff, timeout),
            check,
            risk=risk,
            target=target,
            secret=secret,
            terms=Terms(approvers, quorum, wait_limit, self_approval),
        )
        TOOLS.setdefault(made.name, {})[function.__module__] = made

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            given = made.by_name(args, kwargs)
            if defer := DEFER.get():
                return defer(made, given)
            require_flow(f"The tool {made.name}")
            from humantasks.agents.calls import run_tool

            return run_tool(made, given).value

        vars(call)["bide_tool"] = made
        return awaitable(call)

    return wrap if function is None else wrap(function)
