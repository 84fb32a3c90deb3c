"""Built without stopping writes. An attempt that was interrupted may have left it behind."""

from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("recovery", "0024_fill_ancestry")]

    operations = [
        migrations.RunSQL("DROP INDEX CONCURRENTLY IF EXISTS bide_run_starter", migrations.RunSQL.noop),
        AddIndexConcurrently(
            model_name="run",
            index=models.Index(
                condition=models.Q(("started_by__isnull", False)),
                fields=["started_by", "id"],
                name="bide_run_starter",
            ),
        ),
    ]
