"""Built without stopping writes. An attempt that was interrupted may have left one behind."""

from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models
from django.db.models.functions import Coalesce


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("recovery", "0013_scheduler")]

    operations = [
        migrations.RunSQL("DROP INDEX CONCURRENTLY IF EXISTS bide_call_changes", migrations.RunSQL.noop),
        AddIndexConcurrently(
            model_name="call",
            index=models.Index(
                models.F("run"), Coalesce("settled_number", "number"), name="bide_call_changes"
            ),
        ),
        migrations.RunSQL("DROP INDEX CONCURRENTLY IF EXISTS bide_call_open", migrations.RunSQL.noop),
        AddIndexConcurrently(
            model_name="call",
            index=models.Index(
                condition=models.Q(("state", "waiting")), fields=["run", "due_at"], name="bide_call_open"
            ),
        ),
    ]
