import secrets
from typing import Any

from django.contrib.auth.models import Group, User
from django.db import transaction

from recovery.errors import Conflict
from recovery.management.base import BideCommand
from recovery.management.verbs import columns
from recovery.models import Membership, Role

# The manager is in finance too, which shows that nobody countersigns their own approval.
_PEOPLE = {
    "requester": ("Demo Requester", Role.MEMBER, ["staff"]),
    "manager": ("Demo Manager", Role.MEMBER, ["staff", "managers", "finance"]),
    "substitute": ("Demo Substitute", Role.MEMBER, ["staff"]),
    "controller": ("Demo Controller", Role.MEMBER, ["staff", "finance"]),
    "auditor": ("Demo Auditor", Role.AUDITOR, []),
}


class Command(BideCommand):
    help = "Make the users of the invoice demo, and print their new password."

    @transaction.atomic
    def handle(self, **_: Any) -> str:
        password = secrets.token_urlsafe(9)
        for name, (full_name, role, groups) in _PEOPLE.items():
            first, last = full_name.split()
            email = f"{name}@demo.example.com"
            own = {"first_name": first, "last_name": last, "email": email}
            user = User.objects.get_or_create(username=name, defaults=own)[0]
            if user.email != email:
                raise Conflict(f"There is already a user named {name}, who is not one of the demo's.")
            user.set_password(password)
            user.save()
            user.groups.add(*(Group.objects.get_or_create(name=group)[0] for group in groups))
            Membership.objects.get_or_create(user=user, defaults={"role": role})
        rows = [[name, role, ", ".join(groups)] for name, (_, role, groups) in _PEOPLE.items()]
        table = columns([["USER", "ROLE", "GROUPS"], *rows])
        return f"{table}\n\nSign in at /inbox/ with the password {password}"
