from typing import Annotated, Any, Literal

from django.db.models import QuerySet
from django.http import HttpRequest
from ninja import Query, Router, Schema, Status
from pydantic import BaseModel, Field

from recovery.api.base import Body, Page, Paging, caller, page
from recovery.api.openapi import refusals
from recovery.models import Role
from sync import repositories
from sync.hits import Hit
from sync.index.search import MAX_HITS, MAX_QUERY, search_workspace
from sync.models import Repository
from sync.schedule import canary
from sync.status import EmbeddingState, RepositoryState, embedding_state, repository_state
from sync.webhooks import webhook_url

router = Router(tags=["Repositories"])


class Connection(Body):
    """A field that is left out, or null, stays as it is. Empty text clears it."""

    branch: str | None = Field(None, description="Empty follows the remote's default branch.")
    username: str | None = None
    credential: str | None = Field(None, description="A token or password, or an SSH private key.")
    credential_ref: str | None = Field(None, description="A file in BIDE_SYNC_CREDENTIALS/WORKSPACE/.")
    host_key: str | None = Field(None, description="Empty trusts the first key that the SSH server shows.")
    webhook_secret: str | None = None
    enabled: bool | None = None


class RepositoryIn(Connection):
    name: str
    url: str


class RepositoryChange(Connection):
    name: str | None = None
    url: str | None = None


class AddedRepository(RepositoryState):
    webhook_url: str
    webhook_secret: str


class DeploymentState(BaseModel):
    repositories: list[RepositoryState]
    embeddings: EmbeddingState


class SearchIn(Schema):
    q: Annotated[str, Field(max_length=MAX_QUERY)]
    repo: str | None = Field(None, description="A repository's name or id.")
    limit: int = Field(10, ge=1, le=MAX_HITS)


class SearchOut(BaseModel):
    items: list[Hit]
    next: None = None
    mode: Literal["full-text", "hybrid"]
    note: str


def _rows() -> QuerySet[Repository]:
    return Repository.objects.select_related("episode")


@router.post("/repos", response={201: AddedRepository})
def add_repository(request: HttpRequest, body: RepositoryIn) -> Any:
    """The first sync starts at once. If it cannot reach the branch, `stop_reason` says why."""
    added = repositories.add_repository(
        caller(request, Role.ADMIN).workspace, **body.model_dump(exclude_none=True)
    )
    hook = {"webhook_url": webhook_url(added), "webhook_secret": added.webhook_secret}
    return Status(201, AddedRepository(**dict(repository_state(added)), **hook))


@router.get("/repos", response=Page[RepositoryState])
def list_repositories(request: HttpRequest, query: Query[Paging]) -> Page[RepositoryState]:
    return page(_rows().filter(workspace_id=caller(request).workspace), query, repository_state)


@router.get("/repos/{id}", response=RepositoryState)
def get_repository(request: HttpRequest, id: str) -> RepositoryState:
    return repository_state(caller(request).find(_rows(), id))


@router.patch("/repos/{id}", response=RepositoryState)
def change_repository(request: HttpRequest, id: str, body: RepositoryChange) -> RepositoryState:
    found = caller(request, Role.ADMIN).find(_rows(), id)
    return repository_state(repositories.change_repository(found.id, **body.model_dump(exclude_none=True)))


@router.delete("/repos/{id}", response={204: None})
def delete_repository(request: HttpRequest, id: str) -> Any:
    repositories.delete_repository(caller(request, Role.ADMIN).find(_rows(), id).id)
    return Status(204, None)


@router.post("/repos/{id}/sync", response={202: RepositoryState}, operation_id="sync_repository")
def sync_now(request: HttpRequest, id: str) -> Any:
    """Make one attempt now, even during a backoff."""
    found = caller(request, Role.MEMBER).find(_rows(), id)
    return Status(202, repository_state(repositories.sync_now(found.id)))


@router.get("/search", response=SearchOut, openapi_extra=refusals(404))
def search(request: HttpRequest, query: Query[SearchIn]) -> SearchOut:
    found = search_workspace(caller(request).workspace, query.q, repository=query.repo, limit=query.limit)
    return SearchOut(items=found.items, mode=found.mode, note=found.note)


@router.get("/deployment-state", response=DeploymentState, operation_id="get_deployment_state")
def deployment_state(request: HttpRequest) -> DeploymentState:
    """The workspace's repositories, and the embedding provider that every workspace shares."""
    rows = _rows().filter(workspace_id=caller(request).workspace).order_by("name")
    return DeploymentState(
        repositories=[repository_state(row) for row in rows],
        embeddings=embedding_state(canary.open_episode()),
    )
