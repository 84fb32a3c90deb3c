"""For type checkers: `bide.ask` gives an `Answer` of its form's type. A test keeps the arguments alike."""

from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, Literal, Protocol, TypedDict, Unpack, cast

from pydantic import BaseModel
from typing_extensions import TypeVar

from humantasks.access.exclusions import Excluded
from humantasks.answers import Answer
from humantasks.hours import BusinessHours
from humantasks.tasks.outcome_terms import Outcomes
from humantasks.tasks.reminder_schedules import Escalations, Reminders, When
from recovery.runs.extension import File, awaitable

Model = TypeVar("Model", bound=BaseModel, default=Any)
FormOf = type[Model] | Mapping[str, Any] | None


class AskOptions(TypedDict, total=False):
    details: str
    outcomes: Outcomes | None
    attachments: Sequence[File]
    priority: Literal["low", "normal", "high", "urgent"]
    due: When | None
    remind: Reminders | None
    escalate: Escalations | None
    timeout: When | None
    default: str | None
    business_hours: BusinessHours | str | None
    quorum: int
    self_approval: bool
    exclude: Excluded
    name: str


class Ask(Protocol):
    def __call__(
        self, title: str, to: str | Sequence[str], *, form: FormOf[Model] = ..., **options: Unpack[AskOptions]
    ) -> Answer[Model]: ...

    def aio(
        self, title: str, to: str | Sequence[str], *, form: FormOf[Model] = ..., **options: Unpack[AskOptions]
    ) -> Coroutine[Any, Any, Answer[Model]]: ...


def as_ask(function: Callable[..., Answer]) -> Ask:
    return cast(Ask, awaitable(function))
