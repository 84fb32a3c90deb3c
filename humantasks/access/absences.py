"""Absences: between two dates, a substitute may answer what the absent person could."""

from collections.abc import Iterable
from datetime import date

from django.contrib.auth import get_user_model
from django.db.models import Q, QuerySet
from django.utils import timezone
from django.utils.formats import date_format
from django.utils.translation import gettext as _

from humantasks.models import Absence
from recovery.auth.access import User, workspaces
from recovery.base.transactions import lock_name, transition
from recovery.errors import Forbidden, Invalid
from recovery.models import Membership, Role


def today() -> date:
    """In the deployment's time zone, so that an absence begins at one moment for everybody."""
    return timezone.localdate(timezone=timezone.get_default_timezone())


def current() -> QuerySet[Absence]:
    return Absence.objects.filter(first_day__lte=today(), last_day__gte=today())


def not_over() -> QuerySet[Absence]:
    return Absence.objects.filter(last_day__gte=today()).select_related("user", "substitute")


def concerning(user: User, overseen: Iterable[str]) -> Q:
    """Filter the user's own absences, those where they stand in, and all in the `overseen` workspaces."""
    people = Membership.objects.filter(workspace__in=overseen).values("user")
    return Q(user=user) | Q(substitute=user) | Q(user__in=people)


def seen_by(user: User) -> QuerySet[Absence]:
    """Of those that are not over: the user's own, where they stand in, and those in their care as admin."""
    return not_over().filter(concerning(user, workspaces(user, Role.ADMIN)))


def represented_by(user: User) -> list[User]:
    """The active people for whom this user stands in today."""
    absent = current().filter(substitute=user.pk).values("user")
    users = get_user_model()._default_manager.filter(pk__in=absent, is_active=True)
    return list(users.order_by("pk").prefetch_related("groups"))


def substitutes_of(users: Iterable[User]) -> list[User]:
    found = current().filter(user__in=[user.pk for user in users]).select_related("substitute")
    return [absence.substitute for absence in found]


def shared_workspaces(one: User, other: User) -> list[str]:
    return sorted(set(workspaces(one, Role.MEMBER)) & set(workspaces(other, Role.MEMBER)))


def may_manage(by: User, user: User) -> bool:
    """A substitute acts in all the person's workspaces, so an admin must be one of them all."""
    theirs = set(workspaces(user, Role.MEMBER))
    return by == user or by.is_superuser or (bool(theirs) and theirs <= set(workspaces(by, Role.ADMIN)))


def _require_manager(by: User, user: User) -> None:
    if not may_manage(by, user):
        raise Forbidden(_("Only the person, or an admin of all their workspaces, can change an absence."))


@transition
def set_absence(
    by: User, user: User, substitute: User, first_day: date, last_day: date
) -> tuple[Absence, bool]:
    """Add an absence, and say whether it is new. One that overlaps another is refused."""
    _require_manager(by, user)
    if substitute == user:
        raise Invalid("substitute", _("Choose somebody else."))
    if not shared_workspaces(user, substitute):
        raise Invalid("substitute", _("Choose an active member of the same workspace."))
    if last_day < first_day:
        raise Invalid("last_day", _("The last day cannot be before the first."))
    if last_day < today():
        raise Invalid("last_day", _("This day has passed."))
    lock_name(f"bide:absences {user.pk}")
    terms = {"substitute": substitute, "first_day": first_day, "last_day": last_day}
    overlapping = Absence.objects.filter(user=user, first_day__lte=last_day, last_day__gte=first_day)
    if same := overlapping.filter(**terms).first():
        return same, False
    if other := overlapping.filter(last_day__gte=today()).first():
        days = {"first": date_format(other.first_day), "last": date_format(other.last_day)}
        raise Invalid(
            "first_day", _("There is an absence from %(first)s to %(last)s. Remove it first.") % days
        )
    return Absence.objects.create(user=user, set_by=by.get_username(), **terms), True


def remove_absence(by: User, absence: Absence) -> None:
    _require_manager(by, absence.user)
    absence.delete()
