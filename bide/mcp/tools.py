"""What an MCP client can do. Each tool calls what its route calls, and a model reads its docstring.

There is no tool that answers a task, and there must never be one.
"""

from collections.abc import Callable
from typing import Annotated, Any, Literal
from uuid import UUID

from pydantic import BaseModel, Field

from humantasks.agents.api import ProposalIn, create_proposal
from humantasks.agents.models import Proposal
from humantasks.agents.plans import Risk
from humantasks.agents.status import ProposalOut, show_proposal, show_proposal_to
from humantasks.api import schemas
from humantasks.models import Task
from humantasks.tasks.standalone import TaskIn, create_task
from recovery.api.base import Page
from recovery.api.runs import RunFilter, RunItem, RunOut, cancel_as, find_runs, show_run_to
from recovery.auth.access import Caller
from recovery.base.own_apps import own_labels
from recovery.models import Run, Status
from recovery.runs import start
from recovery.runs.definitions import FLOWS, startable
from recovery.runs.signals import Accepted, accept_signal, checked_correlation
from recovery.values import checked_text

Limit = Annotated[int, Field(ge=1, le=100)]
Cursor = Annotated[UUID | None, Field(description="The `next` of the page before.")]
Key = Annotated[
    str, Field(description="Make up a new one for each thing that you mean to do, and repeat it on a retry.")
]


class FlowOut(BaseModel):
    name: str
    parameters: str
    description: str


def list_flows(who: Caller) -> list[FlowOut]:
    """List the flows that a run can be started from, with the input that each takes."""
    return [
        FlowOut(name=flow.name, parameters=str(flow.signature), description=flow.function.__doc__ or "")
        for flow in map(FLOWS.__getitem__, startable())
    ]


def list_runs(
    who: Caller,
    status: Status | None = None,
    flow: str | None = None,
    limit: Limit = 20,
    cursor: Cursor = None,
) -> Page[RunItem]:
    """List runs, newest first."""
    query = RunFilter.model_validate({"status": status, "flow": flow, "limit": limit, "cursor": cursor})
    return find_runs(who, query)


def get_run(who: Caller, id: str) -> RunOut:
    """Show a run: its status, its result, and what it is waiting for."""
    return show_run_to(who, who.find(Run.objects.all(), id))


def list_tasks(
    who: Caller,
    filter: Literal["open", "mine", "overdue", "done"] | None = None,
    run: UUID | None = None,
    limit: Limit = 20,
    cursor: Cursor = None,
) -> Page[schemas.TaskItem]:
    """List human tasks, newest first."""
    return schemas.list_tasks(who, schemas.TaskFilter(filter=filter, run=run, limit=limit, cursor=cursor))


def get_task(who: Caller, id: str) -> schemas.TaskOut:
    """Show a human task, and its answer if it has one."""
    return schemas.show_task(who.find(Task.objects.all(), id), who.user)


def get_proposal(who: Caller, id: str) -> ProposalOut:
    """Show a proposed call: whether it is approved, any feedback, and what has replaced it."""
    return show_proposal_to(who, who.find(Proposal.objects.all(), id))


def start_run(who: Caller, flow: str, idempotency_key: Key, input: dict[str, Any] | None = None) -> RunOut:
    """Start a run of a flow. It goes on without you: read it later with get_run."""
    return show_run_to(who, start.start_as(who, flow, input, key=idempotency_key)[0])


def send_signal(who: Caller, correlation: str, idempotency_key: Key, payload: Any = None) -> Accepted:
    """Send a signal to the run that waits for this correlation. An early one is kept."""
    return accept_signal(who.workspace, checked_correlation(correlation), payload, idempotency_key, who.name)


def ask_human(
    who: Caller,
    title: str,
    to: Annotated[str | list[str], Field(description="user:NAME, group:NAME or an e-mail address.")],
    idempotency_key: Key,
    details: Annotated[str, Field(description="Markdown.")] = "",
    form: Annotated[dict[str, Any] | None, Field(description="A JSON Schema for the answer.")] = None,
    timeout: Annotated[str | None, Field(description="Such as 4h or 2d.")] = None,
) -> schemas.TaskOut:
    """Ask a person. They may take days: read the answer later with get_task."""
    asked = TaskIn(title=title, to=to, details=details, form=form, timeout=timeout, key=idempotency_key)
    return schemas.show_task(create_task(who, asked)[0], who.user)


def propose_call(
    who: Caller,
    tool: str,
    arguments: dict[str, Any],
    idempotency_key: Key,
    target: Annotated[str, Field(description="What the call acts on, such as orders/A-17.")] = "",
    risk: Risk = "medium",
    approvers: str | list[str] | None = None,
    secret: Annotated[list[str] | None, Field(description="The arguments to mask.")] = None,
    session: str | None = None,
    replaces: Annotated[
        UUID | None, Field(description="The rejected proposal that this improves on.")
    ] = None,
) -> ProposalOut:
    """Propose a risky call for approval, and read the decision later with get_proposal.

    Bide does not make the call. Whatever makes it first redeems the approval, over HTTP with the same key.
    """
    body = ProposalIn(
        tool=tool,
        arguments=arguments,
        target=target,
        risk=risk,
        approvers=approvers or [],
        secret=secret or [],
        session=session,
        replaces=replaces,
        idempotency_key=idempotency_key,
    )
    return show_proposal(create_proposal(who, body)[0])


def cancel_run(who: Caller, id: str, idempotency_key: Key) -> RunOut:
    """Cancel a run and its children. That also withdraws its tasks and proposals."""
    checked_text(idempotency_key, "idempotency_key")  # nothing to keep: a run is cancelled only once
    return cancel_as(who, id)


READ: list[Callable[..., Any]] = [list_flows, list_runs, get_run, list_tasks, get_task, get_proposal]
WRITE: list[Callable[..., Any]] = [start_run, send_signal, ask_human, propose_call, cancel_run]

if "sync" in own_labels():  # a project may leave that app out, and have a package of its own by that name
    from sync.hits import Found
    from sync.index.search import search_workspace

    def search(who: Caller, query: str, repository: str | None = None, limit: Limit = 10) -> Found:
        """Search the indexed repositories. Each hit has its path, lines and revision."""
        return search_workspace(who.workspace, query, repository=repository, limit=limit)

    READ.append(search)
