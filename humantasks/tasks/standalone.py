"""A task that is asked over HTTP. Its run is a built-in flow that does nothing but ask."""

from datetime import date
from typing import Any

from pydantic import BaseModel, Field

from engagement.endpoints import checked_url
from humantasks.answers import Answer
from humantasks.hours import BusinessHours
from humantasks.models import Task
from humantasks.tasks.changed_questions import digest_of
from humantasks.tasks.lifecycle import APPROVAL, TaskTerms, open_task, wait_for_answer
from recovery.auth.access import Caller
from recovery.base.transactions import transition
from recovery.errors import Conflict
from recovery.models import Role
from recovery.runs.extension import CallPosition, File, add_wait, flow, start_run
from recovery.values import canonical

_NAME = "ask"
When = str | float


class HoursIn(BaseModel, extra="forbid"):
    time_zone: str
    hours: str = BusinessHours.hours
    days: str = BusinessHours.days
    holidays: list[date] = []


class AskArguments(BaseModel, extra="forbid"):
    """The arguments of `bide.ask`. A time is a duration, a number of seconds, or ISO 8601 with its offset."""

    title: str
    to: str | list[str]
    details: str = ""
    form: dict[str, Any] | None = Field(None, description="A JSON Schema.")
    outcomes: dict[str, dict[str, Any] | None] | list[str] | None = Field(
        None, description="With their forms."
    )
    attachments: list[File] = Field([], description="Each as `POST /files` gave it.")
    priority: str = "normal"
    due: When | None = None
    remind: When | list[When] | None = None
    escalate: dict[str, str | list[str]] | None = None
    timeout: When | None = None
    default: str | None = None
    business_hours: str | HoursIn | None = None
    quorum: int = 1
    self_approval: bool = True
    exclude: str | list[str] = []

    def terms(self) -> TaskTerms:
        given = {name: getattr(self, name) for name in AskArguments.model_fields}
        if isinstance(self.business_hours, HoursIn):
            given["business_hours"] = BusinessHours(**dict(self.business_hours))
        return TaskTerms(**given)


class TaskIn(AskArguments):
    key: str | None = Field(None, description="The same key gives the same task.")
    callback_url: str | None = Field(None, description="Gets a signed POST when the task ends.")


@flow(name="bide.ask")
def ask_a_person(**request: Any) -> Answer:
    return wait_for_answer(AskArguments(**request).terms(), _NAME)


ask_a_person.internal = True


@transition
def create_task(caller: Caller, request: TaskIn) -> tuple[Task, bool]:
    """Start a run and record its wait as a first pass would, so that the task exists at once."""
    workspace, terms = caller.require(Role.MEMBER).workspace, request.terms()
    callback_url = checked_url(request.callback_url, "callback_url") if request.callback_url else ""
    position = CallPosition.first(_NAME, canonical(terms.arguments, "title"))
    input = request.model_dump(include=set(AskArguments.model_fields), exclude_defaults=True)
    run = start_run(ask_a_person, input, key=request.key, workspace=workspace, started_by=caller.user.pk)
    if not run.created:
        earlier = Task.objects.filter(run_id=run.id, wait__digest=position.digest).first()
        if earlier is None:
            raise Conflict("This key already belongs to a task that asks something else.", run_id=run.id)
        return earlier, False
    shown = digest_of(terms.wording)
    wait = add_wait(
        APPROVAL, run.id, workspace, position, summary=terms.summary, due_at=terms.expires_at(), shown=shown
    )
    task = open_task(terms, run.id, wait.id, callback_url=callback_url)
    if task is None:
        raise Conflict("Human task projection is switched off, so no new task can be made.")
    return task, True
