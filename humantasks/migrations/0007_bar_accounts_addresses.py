from itertools import chain
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.db import migrations

from recovery.base.addresses import normal_address
from recovery.base.legacy_addresses import legacy_address, look_alike


def bar(apps: Any, schema_editor: Any) -> None:
    """Release 0.1 took an account at an international domain for an outsider, and mailed it a link.

    Those links must not work, even once the account is deleted. Some went to a look-alike domain.
    """
    alias, column = schema_editor.connection.alias, get_user_model().get_email_field_name()
    tasks = apps.get_model("humantasks", "Task").objects.using(alias).filter(status="open")
    if not tasks.exists():
        return
    users = apps.get_model(settings.AUTH_USER_MODEL)._default_manager.using(alias)
    missed = set()
    for stored in filter(None, users.values_list(column, flat=True).iterator()):
        address = normal_address(stored)
        missed |= {address, look_alike(address), legacy_address(stored)} - {"", stored.lower()}
    for task in tasks.only("to", "schedule").iterator() if missed else ():
        named = chain(task.to, *(to for _, to in task.schedule.get("escalations", [])))
        if keys := [f"address:{name}" for name in sorted(missed.intersection(named))]:
            # One statement, since the release before may still be changing the task.
            schema_editor.execute("UPDATE bide_task SET barred = barred || %s WHERE id = %s", [keys, task.id])


class Migration(migrations.Migration):
    dependencies = [
        ("humantasks", "0006_reencrypt_proposals"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [migrations.RunPython(bar, migrations.RunPython.noop)]
