"""Requests, and the trigger that tells when the run of one ends."""

import django.db.models.deletion
from django.conf import settings
from django.db import migrations, models

TRIGGER = """
CREATE FUNCTION bide_request_ended() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO bide_deadline (kind, key, queue, workspace_id, due_at)
    VALUES ('request.ended', NEW.id::text, 'timers', NEW.workspace_id, now())
    ON CONFLICT (kind, key) DO UPDATE
    SET due_at = excluded.due_at, look_at = excluded.look_at, token = excluded.token;
    RETURN NULL;
END $$;

-- Any other run pays only for this condition.
CREATE TRIGGER bide_request_ended AFTER UPDATE OF status ON bide_run FOR EACH ROW
WHEN (
    starts_with(NEW.key, 'bide:request:')
    AND NEW.status IN ('succeeded', 'failed', 'cancelled') AND NEW.status <> OLD.status
)
EXECUTE FUNCTION bide_request_ended();
"""


class Migration(migrations.Migration):
    dependencies = [
        ("humantasks", "0010_task_indexes"),
        ("recovery", "0022_auditors"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Request",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("form", models.TextField(blank=True)),
                ("values", models.TextField()),
                ("digest", models.CharField(max_length=64)),
                ("withdrawn", models.BooleanField(default=False)),
                ("told", models.CharField(blank=True, max_length=16)),
                (
                    "run",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE, related_name="+", to="recovery.run"
                    ),
                ),
                (
                    "user",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "db_table": "bide_request",
                "indexes": [models.Index(fields=["user", "id"], name="bide_request_user")],
            },
        ),
        migrations.RunSQL([TRIGGER], "DROP FUNCTION bide_request_ended CASCADE"),
    ]
