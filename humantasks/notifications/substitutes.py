"""Telling both people of a new absence, since it gives one of them the other's authority."""

from contextlib import suppress
from datetime import date

from django.utils.formats import date_format
from django.utils.translation import gettext as _

from engagement.outbox.enqueue import queue
from humantasks.access.absences import set_absence, shared_workspaces
from humantasks.access.assignees import address_of
from humantasks.access.names import full_name
from humantasks.languages import language_of
from humantasks.models import Absence
from recovery.auth.access import User
from recovery.base.links import public_url
from recovery.base.transactions import transition
from recovery.errors import Invalid


@transition
def add_absence(by: User, user: User, substitute: User, first_day: date, last_day: date) -> Absence:
    absence, is_new = set_absence(by, user, substitute, first_day, last_day)
    for reader in (user, substitute):
        if is_new and reader != by and address_of(reader):
            with suppress(Invalid), language_of(reader):
                _mail(absence, reader)
    return absence


def _mail(absence: Absence, reader: User) -> None:
    words = {
        "name": full_name(absence.user),
        "substitute": full_name(absence.substitute),
        "first": date_format(absence.first_day),
        "last": date_format(absence.last_day),
    }
    subject = _("%(substitute)s stands in for %(name)s") % words
    said = _("From %(first)s to %(last)s, %(substitute)s can answer tasks for %(name)s.") % words
    workspace = shared_workspaces(absence.user, absence.substitute)[0]
    queue("email", address_of(reader), subject, f"{said}\n\n{public_url('/inbox/')}", workspace=workspace)
