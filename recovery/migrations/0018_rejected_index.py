"""Built without stopping writes. An attempt that was interrupted may have left it behind."""

from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("recovery", "0017_rejected_signals")]

    operations = [
        migrations.RunSQL("DROP INDEX CONCURRENTLY IF EXISTS bide_receipt_rejected", migrations.RunSQL.noop),
        AddIndexConcurrently(
            model_name="receipt",
            index=models.Index(
                condition=models.Q(("rejected_by__isnull", False)),
                fields=["rejected_by"],
                name="bide_receipt_rejected",
            ),
        ),
    ]
