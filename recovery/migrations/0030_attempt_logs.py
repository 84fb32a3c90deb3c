"""What each attempt logged, printed and raised."""

import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("recovery", "0029_upload_resume_and_card_updates"),
    ]

    operations = [
        migrations.CreateModel(
            name="AttemptLog",
            fields=[
                ("id", models.UUIDField(primary_key=True, serialize=False)),
                ("branch", models.TextField(blank=True)),
                ("name", models.CharField(max_length=255)),
                ("count", models.PositiveIntegerField()),
                ("kind", models.CharField(max_length=32)),
                ("attempt", models.PositiveIntegerField()),
                (
                    "outcome",
                    models.CharField(
                        choices=[
                            ("unfinished", "Unfinished"),
                            ("returned", "Returned"),
                            ("raised", "Raised"),
                            ("abandoned", "Abandoned"),
                        ],
                        max_length=16,
                    ),
                ),
                ("output", models.TextField(blank=True)),
                ("output_cut", models.BigIntegerField()),
                ("traceback", models.TextField(blank=True)),
                ("revision", models.PositiveIntegerField()),
                ("at", models.DateTimeField()),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attempt_logs",
                        to="recovery.run",
                    ),
                ),
            ],
            options={
                "db_table": "bide_attempt_log",
                "indexes": [
                    models.Index(fields=["run", "branch", "name", "count"], name="bide_attempt_log_call")
                ],
            },
        ),
    ]
