"""Built without stopping writes. An attempt that was interrupted may have left it behind."""

from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("recovery", "0027_run_working_on")]

    operations = [
        migrations.RunSQL("DROP INDEX CONCURRENTLY IF EXISTS bide_call_retrying", migrations.RunSQL.noop),
        AddIndexConcurrently(
            model_name="call",
            index=models.Index(
                condition=models.Q(
                    ("kind__in", ("step", "effect", "transaction")),
                    ("state__in", ["waiting", "ready"]),
                    models.Q(("error", ""), _negated=True),
                ),
                fields=["run"],
                name="bide_call_retrying",
            ),
        ),
    ]
