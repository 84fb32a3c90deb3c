"""Run by `bide up` before it starts anything: migrate, and make the login and the key that it prints."""

import os
import sys

import django
from django.core.exceptions import ImproperlyConfigured
from django.core.management import CommandError, call_command


def main() -> None:
    django.setup()
    call_command("migrate", verbosity=0, skip_checks=False)

    from django.contrib.auth.models import Group, User

    from recovery.auth.access import issue_key
    from recovery.models import DEFAULT_WORKSPACE

    if not User.objects.filter(username="admin").exists():
        admin = User.objects.create_superuser("admin", password=os.environ["ADMIN_PASSWORD"])
        admin.groups.add(*(Group.objects.get_or_create(name=name)[0] for name in ("finance", "managers")))
        issue_key(admin, DEFAULT_WORKSPACE, os.environ["API_KEY"])
    elif not User.objects.get(username="admin").check_password(os.environ["ADMIN_PASSWORD"]):
        print("The user admin has another password than the one below. `bide changepassword admin` sets it.")


if __name__ == "__main__":
    try:
        main()
    except (ImproperlyConfigured, CommandError) as error:
        sys.exit(str(error))
