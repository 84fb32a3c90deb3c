from django.db import migrations


class Migration(migrations.Migration):
    """The index by which the prune finds old runs. Only finished runs are in it."""

    dependencies = [("engagement", "0001_initial"), ("recovery", "0001_initial")]

    operations = [
        migrations.RunSQL(
            "CREATE INDEX engagement_runs_horizon ON bide_run (finished_at) WHERE finished_at IS NOT NULL",
            "DROP INDEX engagement_runs_horizon",
        )
    ]
