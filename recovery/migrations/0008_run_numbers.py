"""This and the next two each lock one busy table, so that none can deadlock with a running worker."""

import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("recovery", "0007_transfers_finished")]

    operations = [
        migrations.RunSQL("CREATE SEQUENCE bide_number", "DROP SEQUENCE bide_number"),
        migrations.CreateModel(
            name="CodeManifest",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("parts", models.JSONField()),
            ],
            options={
                "db_table": "bide_code_manifest",
            },
        ),
        migrations.CreateModel(
            name="KeyCheck",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("token", models.TextField()),
            ],
            options={
                "db_table": "bide_key_check",
            },
        ),
        migrations.CreateModel(
            name="Straggler",
            fields=[
                ("attempts", models.PositiveIntegerField(db_default=0, default=0)),
                ("stop_reason", models.TextField(blank=True, db_default="", default="")),
                ("attempt_id", models.UUIDField(blank=True, null=True)),
                ("claim_expires_at", models.DateTimeField(blank=True, null=True)),
                ("heartbeat_at", models.DateTimeField(blank=True, null=True)),
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("run_id", models.UUIDField(db_index=True)),
                ("description", models.TextField()),
            ],
            options={
                "db_table": "bide_straggler",
                "abstract": False,
            },
        ),
        migrations.AddField(
            model_name="straggler",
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
        migrations.AddConstraint(
            model_name="straggler",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("attempt_id", None), ("claim_expires_at", None)),
                    models.Q(("attempt_id__isnull", False), ("claim_expires_at__isnull", False)),
                    _connector="OR",
                ),
                name="recovery_straggler_claim_expires",
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="key_seed",
            field=models.UUIDField(editable=False, null=True),
        ),
        # In two steps, so that the rows that are there get no number and the table is not rewritten.
        migrations.AddField(
            model_name="run",
            name="number",
            field=models.BigIntegerField(editable=False, null=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="number",
            field=models.BigIntegerField(
                db_default=models.Func(models.Value("bide_number"), function="nextval"),
                editable=False,
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="parked_number",
            field=models.BigIntegerField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="run",
            name="warnings",
            field=models.JSONField(editable=False, null=True),
        ),
    ]
