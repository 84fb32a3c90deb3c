"""Built without stopping writes. An attempt that was interrupted may have left it behind."""

from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("engagement", "0004_cooldown_message")]

    operations = [
        migrations.RunSQL(
            "DROP INDEX CONCURRENTLY IF EXISTS engagement_sends_faulty", migrations.RunSQL.noop
        ),
        AddIndexConcurrently(
            model_name="send",
            index=models.Index(
                condition=models.Q(("reason__in", ["ceiling", "template", "recipient"]), ("status", "held")),
                fields=["created_at"],
                name="engagement_sends_faulty",
            ),
        ),
    ]
