"""The function that stands for a step: it records the call in a flow, and is an ordinary call elsewhere."""

from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from recovery.runs.context import in_flow
from recovery.runs.definitions import Policy, Step

P = ParamSpec("P")
T = TypeVar("T")


def own_step(
    name: str, retries: int = 0, *, acts: bool = False
) -> Callable[[Callable[P, T]], Callable[P, T]]:
    """Mark a step of Bide's own, which is quick and so needs no thread."""

    def wrap(function: Callable[P, T]) -> Callable[P, T]:
        made = Step(function, name, Policy.of(retries, "1s", None))
        made.in_place, made.acts = True, acts
        return step_caller(made)

    return wrap


def step_caller(made: Step) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        if not in_flow():
            return made.function(*args, **kwargs)
        from recovery.runs.steps import run_step

        return run_step(made, args, kwargs)

    return call
