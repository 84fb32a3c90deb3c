"""Each run's ancestry, and the flows that have been hidden.

A trigger fills the ancestry, so a run that an older worker starts has one too.
"""

import django.contrib.postgres.fields
from django.db import migrations, models

TRIGGER = """
CREATE FUNCTION bide_run_ancestry() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.ancestry := ARRAY(
        SELECT DISTINCT name FROM bide_run earlier, unnest(earlier.ancestry || earlier.flow::text) name
        WHERE name <> NEW.flow AND earlier.id = ANY (ARRAY[
            NEW.source_id,
            (SELECT run_id FROM bide_call WHERE id = NEW.parent_call_id),
            -- The first run of a chain may have been pruned.
            (SELECT id FROM bide_run WHERE source_id = NEW.source_id AND NEW.origin = 'continuation'
             ORDER BY source_id DESC, id DESC LIMIT 1)
        ])
    );
    RETURN NEW;
END $$;
CREATE TRIGGER bide_run_ancestry BEFORE INSERT ON bide_run FOR EACH ROW
WHEN (NEW.parent_call_id IS NOT NULL OR NEW.source_id IS NOT NULL) EXECUTE FUNCTION bide_run_ancestry();
"""


class Migration(migrations.Migration):
    dependencies = [("recovery", "0022_auditors")]

    operations = [
        migrations.CreateModel(
            name="HiddenFlow",
            fields=[("name", models.CharField(max_length=255, primary_key=True, serialize=False))],
            options={"db_table": "bide_hidden_flow"},
        ),
        migrations.AddField(
            model_name="run",
            name="ancestry",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), db_default=[], default=list, editable=False, size=None
            ),
        ),
        migrations.RunSQL([TRIGGER], "DROP FUNCTION bide_run_ancestry CASCADE"),
    ]
