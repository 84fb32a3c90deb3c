"""Named queues. The new constraint is looser than the old, so no deadline need be read to add it."""

import django.db.models.deletion
from django.contrib.postgres.operations import AddConstraintNotValid
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("recovery", "0014_call_indexes"),
    ]

    operations = [
        migrations.CreateModel(
            name="Job",
            fields=[
                ("attempts", models.PositiveIntegerField(db_default=0, default=0)),
                ("stop_reason", models.TextField(blank=True, db_default="", default="")),
                ("attempt_id", models.UUIDField(blank=True, null=True)),
                ("claim_expires_at", models.DateTimeField(blank=True, null=True)),
                ("heartbeat_at", models.DateTimeField(blank=True, null=True)),
                (
                    "call",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="job",
                        serialize=False,
                        to="recovery.call",
                    ),
                ),
                ("step", models.TextField()),
                ("input", models.TextField()),
            ],
            options={
                "db_table": "bide_job",
                "abstract": False,
            },
        ),
        migrations.RemoveConstraint(
            model_name="deadline",
            name="bide_deadline_queue",
        ),
        migrations.AddField(
            model_name="call",
            name="queue",
            field=models.CharField(blank=True, db_default="", max_length=16),
        ),
        AddConstraintNotValid(
            model_name="deadline",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("queue__in", ["timers", "runs", "io"]), ("kind", "job.run"), _connector="OR"
                ),
                name="bide_deadline_queue",
            ),
        ),
        migrations.AddField(
            model_name="job",
            name="workspace",
            field=models.ForeignKey(
                db_constraint=False,
                db_default="default",
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="recovery.workspace",
            ),
        ),
        migrations.AddIndex(
            model_name="job",
            index=models.Index(fields=["attempt_id"], name="bide_job_attempt"),
        ),
        migrations.AddConstraint(
            model_name="job",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("attempt_id", None), ("claim_expires_at", None)),
                    models.Q(("attempt_id__isnull", False), ("claim_expires_at__isnull", False)),
                    _connector="OR",
                ),
                name="recovery_job_claim_expires",
            ),
        ),
    ]
