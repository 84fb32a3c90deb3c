"""What the scheduler and warm runs need, and steps' heartbeats."""

from django.db import migrations, models

TRIGGER = """
CREATE FUNCTION bide_run_goes_on() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.generation := OLD.generation + 1;
    RETURN NEW;
END $$;

CREATE TRIGGER bide_run_goes_on BEFORE UPDATE OF status ON bide_run
FOR EACH ROW WHEN (OLD.status IN ('blocked', 'failed', 'cancelled') AND NEW.status <> OLD.status)
EXECUTE FUNCTION bide_run_goes_on();
"""


class Migration(migrations.Migration):
    dependencies = [("recovery", "0012_notice_and_share")]

    operations = [
        migrations.AddField("run", "generation", models.IntegerField(db_default=0, editable=False)),
        migrations.AddField("call", "inline", models.BooleanField(db_default=False, editable=False)),
        migrations.AddField("call", "cancelled", models.BooleanField(db_default=False, editable=False)),
        migrations.RunSQL([TRIGGER], "DROP FUNCTION bide_run_goes_on CASCADE"),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("branch", models.TextField(blank=True)),
                ("name", models.CharField(max_length=255)),
                ("count", models.PositiveIntegerField()),
                ("progress", models.TextField()),
                ("at", models.DateTimeField()),
                (
                    "run",
                    models.ForeignKey(
                        db_index=False, on_delete=models.CASCADE, related_name="heartbeats", to="recovery.run"
                    ),
                ),
            ],
            options={
                "db_table": "bide_heartbeat",
                "constraints": [
                    models.UniqueConstraint(
                        fields=("run", "branch", "name", "count"), name="bide_heartbeat_call"
                    )
                ],
            },
        ),
    ]
