from datetime import date
from uuid import UUID

from django.db.models import Q
from django.http import HttpRequest
from ninja import Query, Router, Status
from pydantic import BaseModel, Field

from humantasks.access import absences
from humantasks.access.assignees import find_user
from humantasks.models import Absence
from humantasks.notifications.substitutes import add_absence
from recovery.api.base import Body, Page, Paging, caller, page
from recovery.auth.access import Caller, User, caller_in
from recovery.errors import Invalid, NotFound
from recovery.ids import parse_id
from recovery.models import Role
from recovery.values import checked_text

router = Router(tags=["Tasks"])


class AbsenceIn(Body):
    substitute: str
    first_day: date
    last_day: date
    user: str | None = Field(None, description="Who is away. The caller, unless an admin names another.")


class AbsenceOut(BaseModel):
    id: UUID
    user: str
    substitute: str
    first_day: date
    last_day: date
    set_by: str


def _show(absence: Absence) -> AbsenceOut:
    names = {name: getattr(absence, name).get_username() for name in ("user", "substitute")}
    return AbsenceOut.model_validate(vars(absence) | names)


def _member(who: Caller, name: str, field: str) -> User:
    user = find_user(checked_text(name, field).strip().removeprefix("user:"))
    if user is None or caller_in(who.workspace, user) is None:
        raise Invalid(field, f"{name!r} is not a member of the workspace {who.workspace}")
    return user


def _seen_by(who: Caller) -> Q:
    return absences.concerning(who.user, [who.workspace] if who.role.covers(Role.AUDITOR) else [])


@router.get("/absences", response=Page[AbsenceOut])
def list_absences(request: HttpRequest, query: Query[Paging]) -> Page[AbsenceOut]:
    """Those that are not over: your own and where you stand in. Admins and auditors get the workspace's."""
    return page(absences.not_over().filter(_seen_by(caller(request))), query, _show)


@router.post("/absences", response={201: AbsenceOut})
def create_absence(request: HttpRequest, body: AbsenceIn) -> Status[AbsenceOut]:
    """Name a substitute from the first day to the last. Sending the same again changes nothing."""
    who = caller(request, Role.MEMBER)
    user = who.user if body.user is None else _member(who, body.user, "user")
    substitute = _member(who, body.substitute, "substitute")
    return Status(201, _show(add_absence(who.user, user, substitute, body.first_day, body.last_day)))


@router.delete("/absences/{id}", response={204: None})
def delete_absence(request: HttpRequest, id: str) -> Status[None]:
    who = caller(request, Role.MEMBER)
    absence = Absence.objects.filter(_seen_by(who), id=parse_id(id, "absence")).first()
    if absence is None:
        raise NotFound("There is no such absence.")
    absences.remove_absence(who.user, absence)
    return Status(204, None)
