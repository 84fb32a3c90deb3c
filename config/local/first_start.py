"""Run by `bide up` before it starts anything: migrate, and make the login and the key that it prints."""

import os
import sys

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command

KEY_IS_DEAD = 3  # an exit status: all is ready, but the saved key must not be printed


def main() -> int:
    django.setup()
    call_command("migrate", verbosity=0, skip_checks=False)

    from django.contrib.auth.models import Group, User

    from recovery.auth.access import caller_for_key, issue_key
    from recovery.models import DEFAULT_WORKSPACE

    if not User.objects.filter(username="admin").exists():
        # Deleting a user deletes their keys, so issuing the saved one again could undo its revocation.
        is_first = not (os.environ.get("API_KEY_ISSUED") and User.objects.exists())
        admin = User.objects.create_superuser("admin", password=os.environ["ADMIN_PASSWORD"])
        admin.groups.add(*(Group.objects.get_or_create(name=name)[0] for name in ("finance", "managers")))
        if is_first:
            issue_key(admin, DEFAULT_WORKSPACE, os.environ["API_KEY"])
    elif not User.objects.get(username="admin").check_password(os.environ["ADMIN_PASSWORD"]):
        print("The user admin has another password than the one below. `bide changepassword admin` sets it.")
    return 0 if caller_for_key(os.environ["API_KEY"]) else KEY_IS_DEAD


if __name__ == "__main__":
    try:
        sys.exit(main())
    except (ImproperlyConfigured, CommandError) as error:
        sys.exit(str(error))
