"""Extension points of tasks: task kinds and Django signals."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from django.dispatch import Signal

from humantasks.models import Outcome, Task
from recovery.auth.access import User

# Both are sent in the transaction that made the change, under the run's lock.
# With `task`, `users` and `reason`: "opened", "reminded", "escalated", "reassigned" or "delegated".
task_notified = Signal()
# With `task`, once it is completed, expired or cancelled.
task_ended = Signal()


@dataclass(frozen=True)
class Submission:
    """An answer as submitted. `extra` holds its task kind's own fields, and `via` names the channel."""

    outcome: str
    values: Any = None
    comment: str = ""
    extra: Mapping[str, Any] = field(default_factory=dict)
    via: str = ""


@dataclass(frozen=True)
class TaskKind:
    """A kind of task. Creating one registers it. Its name is stored, so it must never change."""

    name: str
    # Safe HTML for the reader: above the answer form whatever the status, and inside that form.
    panel: Callable[[Task, User], str] = lambda task, user: ""
    inputs: Callable[[Task, User], str] = lambda task, user: ""
    # Extra fields for the API's task detail.
    detail: Callable[[Task], Mapping[str, Any]] = lambda task: {}
    # Taken from the posted form or the API's body into `Submission.extra`, and on to `Answer.extra`.
    extra_fields: tuple[str, ...] = ()
    # Runs under the run's lock before an answer counts. A BideError refuses it and leaves the task open.
    check: Callable[[Task, User | None, Submission], None] = lambda task, user, submission: None
    always_projected: bool = False
    # Whether it may be answered without its page: in bulk, or by a button in a chat.
    one_click: bool = True
    # Whether it may be reassigned, delegated, or answered through a resume link.
    transferable: bool = True

    def __post_init__(self) -> None:
        TASK_KINDS[self.name] = self


TASK_KINDS: dict[str, TaskKind] = {}
_MOST_CHAT_BUTTONS = 5  # Teams shows six, and one opens the task
PLAIN = TaskKind("approval")


def kind_of(task: Task) -> TaskKind:
    return TASK_KINDS[task.kind]


def one_click_outcomes(task: Task) -> list[str]:
    """The outcomes that can be given without the task's page, which alone has its forms and its files."""
    if task.attachments or not kind_of(task).one_click:
        return []
    return [name for name, choice in task.choices.items() if not choice.form]


def chat_buttons(task: Task) -> dict[str, bool]:
    """The outcomes that a chat message offers, and whether a click decides. If not, it opens the form."""
    deciding = one_click_outcomes(task)
    if not deciding or len(task.choices) > _MOST_CHAT_BUTTONS:
        return {}
    return {name: name in deciding for name in task.choices}


def is_one_click(task: Task) -> bool:
    """Whether it can be approved and rejected in bulk."""
    return set(Outcome.values) <= set(one_click_outcomes(task))
