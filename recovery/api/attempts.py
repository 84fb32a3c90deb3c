"""What a run's attempts wrote and raised."""

from datetime import datetime
from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router
from pydantic import BaseModel, Field

from recovery.api.base import Page, Paging, Text, caller, page
from recovery.auth.visibility import readable_run
from recovery.models import AttemptEnd, Run, call_label

router = Router(tags=["Runs"])


class AttemptOut(BaseModel, from_attributes=True):
    id: UUID
    kind: str = Field(description="That of its call, or `check`.")
    name: str
    branch: str
    count: int
    attempt: int = Field(description="A number repeats after a lost worker, and after a retry of the run.")
    outcome: AttemptEnd
    output: str = Field(description="What it logged and printed, if `BIDE_STEP_LOGS` was on.")
    output_cut: int = Field(description="How many characters were cut from the middle of `output`.")
    traceback: str
    at: datetime

    def __str__(self) -> str:
        return call_label(self.branch, self.name, self.count)


class AttemptFilter(Paging):
    name: Text | None = Field(None, description="Only the attempts of the step or effect of this name.")


def page_of_attempts(run: Run, query: AttemptFilter) -> Page[AttemptOut]:
    rows = run.attempt_logs.filter(name=query.name) if query.name else run.attempt_logs.all()
    return page(rows, query, AttemptOut.model_validate)


@router.get("/runs/{id}/attempts", response=Page[AttemptOut])
def list_attempts(request: HttpRequest, id: str, query: Query[AttemptFilter]) -> Page[AttemptOut]:
    """The attempts that logged, printed or raised something, newest first."""
    return page_of_attempts(readable_run(caller(request), id), query)
