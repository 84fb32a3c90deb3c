"""`GET /requests`."""

from datetime import datetime
from typing import Annotated
from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router
from pydantic import BaseModel, Field

from humantasks.requests.progress import Progress, State, progress_of, requests_of
from recovery.api.base import Page, Paging, caller
from recovery.api.schema_names import Named

router = Router(tags=["Requests"])

RequestState = Annotated[State, Named("RequestState")]


class OpenTask(BaseModel):
    id: UUID
    title: str
    to: list[str]
    claimed_by: str | None


class RequestOut(BaseModel):
    id: UUID = Field(description="That of the run which it started.")
    flow: str
    title: str
    state: RequestState
    result: str | None = Field(description="What the flow returned, if that is text.")
    open_tasks: list[OpenTask]
    created_at: datetime
    finished_at: datetime | None
    url: str


def _shown(progress: Progress) -> RequestOut:
    return RequestOut(
        id=progress.request.run_id,
        flow=progress.run.flow,
        title=progress.title,
        state=progress.state,
        result=progress.text or None,
        open_tasks=[
            OpenTask(id=task.id, title=task.title, to=task.to, claimed_by=task.claimed_by or None)
            for task in progress.open_tasks
        ],
        created_at=progress.request.run.created_at,
        finished_at=progress.run.finished_at,
        url=progress.request.url,
    )


@router.get("/requests", response=Page[RequestOut])
def list_requests(request: HttpRequest, paging: Query[Paging]) -> Page[RequestOut]:
    """The requests that the key's user has sent from the inbox, newest first."""
    who = caller(request)
    rows = requests_of(who.user).filter(run__workspace_id=who.workspace).order_by("-run_id")
    found = list((rows.filter(run__lt=paging.cursor) if paging.cursor else rows)[: paging.limit + 1])
    items = [_shown(progress) for progress in progress_of(found[: paging.limit])]
    return Page(items=items, next=found[-2].run_id if found[paging.limit :] else None)
