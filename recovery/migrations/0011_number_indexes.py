"""Built without stopping writes. An attempt that was interrupted may have left one behind."""

from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("recovery", "0010_receipt_numbers")]

    operations = [
        migrations.RunSQL(
            "DROP INDEX CONCURRENTLY IF EXISTS bide_call_listening_in_order", migrations.RunSQL.noop
        ),
        AddIndexConcurrently(
            model_name="call",
            index=models.Index(
                models.F("workspace"),
                models.F("correlation"),
                models.OrderBy(models.F("number"), nulls_first=True),
                models.OrderBy(models.F("id")),
                condition=models.Q(("correlation__isnull", False), ("state", "waiting")),
                name="bide_call_listening_in_order",
            ),
        ),
        migrations.RunSQL(
            "DROP INDEX CONCURRENTLY IF EXISTS bide_receipt_buffered_in_order", migrations.RunSQL.noop
        ),
        AddIndexConcurrently(
            model_name="receipt",
            index=models.Index(
                models.F("workspace"),
                models.F("correlation"),
                models.OrderBy(models.F("number"), nulls_first=True),
                models.OrderBy(models.F("id")),
                condition=models.Q(("state", "accepted")),
                name="bide_receipt_buffered_in_order",
            ),
        ),
        migrations.RunSQL("DROP INDEX CONCURRENTLY IF EXISTS bide_run_successor", migrations.RunSQL.noop),
        AddIndexConcurrently(
            model_name="run",
            index=models.Index(
                models.F("source_id"),
                models.OrderBy(models.F("number"), descending=True, nulls_last=True),
                models.OrderBy(models.F("id"), descending=True),
                condition=models.Q(("origin", "continuation")),
                name="bide_run_successor",
            ),
        ),
    ]
