"""The new constraint is looser than the old, so the rows that are there need no scan."""

import django.db.models.deletion
from django.contrib.postgres.operations import AddConstraintNotValid
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("recovery", "0016_outputs"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="receipt",
            name="bide_receipt_consumed_by_a_wait",
        ),
        migrations.AddField(
            model_name="receipt",
            name="rejected_by",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="rejected_signals",
                to="recovery.run",
            ),
        ),
        migrations.AddField(
            model_name="receipt",
            name="rejection",
            field=models.TextField(blank=True, db_default=""),
        ),
        migrations.AlterField(
            model_name="receipt",
            name="state",
            field=models.CharField(
                choices=[("accepted", "Accepted"), ("consumed", "Consumed"), ("rejected", "Rejected")],
                default="accepted",
                max_length=16,
            ),
        ),
        AddConstraintNotValid(
            model_name="receipt",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("state", "accepted"), ("wait", None)),
                    models.Q(("state", "consumed"), ("wait__isnull", False)),
                    models.Q(("rejected_by__isnull", False), ("state", "rejected"), ("wait", None)),
                    _connector="OR",
                ),
                name="bide_receipt_consumed_by_a_wait",
            ),
        ),
    ]
