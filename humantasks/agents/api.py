from typing import Annotated, Any, Literal
from uuid import UUID

from django.http import HttpRequest
from ninja import Query, Router, Status
from pydantic import Field

from humantasks.agents import edits, external, redemption
from humantasks.agents.models import Proposal
from humantasks.agents.plans import Arguments, Plan, parse_risk, tool_name
from humantasks.agents.status import (
    ProposalItem,
    ProposalOut,
    Standing,
    list_proposal,
    show_proposal,
    show_proposal_to,
    undecided,
    with_status,
)
from humantasks.agents.tools import Terms, parse_target
from recovery.api.base import Body, Page, Paging, Text, caller, page
from recovery.api.openapi import MAY_BE_GONE
from recovery.api.waiting import LongPoll
from recovery.auth.access import Caller
from recovery.models import Role

router = Router(tags=["Proposals"])


class ProposalIn(Body):
    tool: str
    arguments: dict[str, Any] | str = Field({}, description="An object, or its JSON text.")
    target: str = ""
    risk: str = Field("medium", description="low, medium, high or critical.")
    secret: list[str] = Field([], description="The arguments to mask.")
    approvers: str | list[str] = []
    quorum: int = Field(1, ge=1, le=100)
    timeout: str | float | None = Field(None, description="How long to wait for a decision.")
    session: str | None = Field(None, description="Proposals that share it count as one run for caps.")
    replaces: UUID | None = None
    idempotency_key: str | None = None


class EditIn(Body):
    plan_hash: str
    arguments: dict[str, Any] = Field({}, description="Only those that change.")
    target: str | None = None


class RedeemIn(Body):
    plan_hash: str
    report_within: str | float | None = None


class ReportIn(Body):
    outcome: Literal["succeeded", "failed", "unknown"]
    result: Any = None
    error: str = ""
    attempt: int | None = Field(None, ge=1)


class ProposalFilter(Paging):
    run: UUID | None = None
    tool: Text | None = None


def create_proposal(who: Caller, body: ProposalIn) -> tuple[Proposal, bool]:
    arguments = Arguments.of(body.arguments, body.secret)
    return external.propose_call(
        who.require(Role.MEMBER),
        Plan(tool_name(body.tool), parse_target(body.target), parse_risk(body.risk), arguments),
        Terms(body.approvers, body.quorum, body.timeout),
        key=body.idempotency_key,
        session=body.session,
        replaces=body.replaces,
    )


@router.post("/proposals", response={200: ProposalOut, 201: ProposalOut}, operation_id="create_proposal")
def propose(request: HttpRequest, body: ProposalIn) -> Status[ProposalOut]:
    """Propose a call that you will make yourself. A repeat with its idempotency key answers 200."""
    proposal, created = create_proposal(caller(request), body)
    return Status(201 if created else 200, show_proposal(proposal))


@router.get("/proposals", response=Page[ProposalItem])
def list_proposals(request: HttpRequest, query: Query[ProposalFilter]) -> Page[ProposalItem]:
    wanted = query.model_dump(include={"run", "tool"}, exclude_none=True)
    rows = caller(request).visible(Proposal.objects.filter(**wanted))
    return page(with_status(rows), query, list_proposal)


@router.get("/proposals/{id}", response=ProposalOut)
def get_proposal(
    request: HttpRequest, id: str, wait: Annotated[float, Field(ge=0, le=60)] = 0
) -> ProposalOut:
    """With `wait`, a pending proposal answers once it is decided, or after that many seconds."""
    who = caller(request)
    proposal = who.find(Proposal.objects.all(), id)
    shown = show_proposal_to(who, proposal)
    if wait and shown.status == Standing.PENDING:
        LongPoll.of(request).wait(wait, undecided, proposal.id, subject=shown.task_id)
        return show_proposal_to(who, proposal)
    return shown


@router.post(
    "/proposals/{id}/edit",
    response={201: ProposalOut},
    operation_id="edit_proposal",
    openapi_extra=MAY_BE_GONE,
)
def edit(request: HttpRequest, id: str, body: EditIn) -> Status[ProposalOut]:
    """For an approver: replace a pending proposal with one whose arguments differ."""
    who = caller(request, Role.MEMBER)
    proposal = who.find(Proposal.objects.all(), id)
    edited = edits.edit(proposal, who.user, body.plan_hash, body.arguments, body.target)
    return Status(201, show_proposal(edited))


@router.post(
    "/proposals/{id}/redeem",
    response=redemption.Grant,
    operation_id="redeem_proposal",
    openapi_extra=MAY_BE_GONE,
)
def redeem(request: HttpRequest, id: str, body: RedeemIn) -> redemption.Grant:
    """Take the right to make the call. Exactly one request gets 200; make the call only then."""
    who = caller(request, Role.MEMBER)
    return redemption.redeem(who, who.find(Proposal.objects.all(), id), body.plan_hash, body.report_within)


@router.post(
    "/proposals/{id}/report", response=ProposalOut, operation_id="report_proposal", openapi_extra=MAY_BE_GONE
)
def report(request: HttpRequest, id: str, body: ReportIn) -> ProposalOut:
    """Say how a redeemed call ended. `failed` means that nothing happened; in doubt, say `unknown`."""
    who = caller(request, Role.MEMBER)
    proposal = who.find(Proposal.objects.all(), id)
    redemption.report(who, proposal, body.outcome, body.result, body.error, body.attempt)
    return show_proposal(proposal)
