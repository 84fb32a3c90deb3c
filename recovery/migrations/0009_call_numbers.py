"""A trigger numbers each change of a call's state, whichever release makes it."""

import django.contrib.postgres.fields
import django.db.models.deletion
from django.db import migrations, models

TRIGGER = """
CREATE FUNCTION bide_call_settled() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.settled_number := nextval('bide_number');
    RETURN NEW;
END $$;

CREATE TRIGGER bide_call_settled BEFORE UPDATE OF state ON bide_call
FOR EACH ROW WHEN (NEW.state <> OLD.state) EXECUTE FUNCTION bide_call_settled();
"""


class Migration(migrations.Migration):
    dependencies = [("recovery", "0008_run_numbers")]

    operations = [
        migrations.AddField(
            model_name="call",
            name="checksums",
            field=models.JSONField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="code",
            field=models.CharField(blank=True, db_default="", max_length=64),
        ),
        # In two steps, so that the rows that are there get no number and the table is not rewritten.
        migrations.AddField(
            model_name="call",
            name="number",
            field=models.BigIntegerField(editable=False, null=True),
        ),
        migrations.AlterField(
            model_name="call",
            name="number",
            field=models.BigIntegerField(
                db_default=models.Func(models.Value("bide_number"), function="nextval"),
                editable=False,
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="call",
            name="races",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), editable=False, null=True, size=None
            ),
        ),
        migrations.AlterField(
            model_name="call",
            name="races",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), default=list, editable=False, null=True, size=None
            ),
        ),
        migrations.AddField(
            model_name="call",
            name="read_outside",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="call",
            name="settled_number",
            field=models.BigIntegerField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="call",
            name="shown",
            field=models.CharField(blank=True, db_default="", max_length=64),
        ),
        migrations.AddField(
            model_name="call",
            name="skippable",
            field=models.BooleanField(db_default=False),
        ),
        migrations.RunSQL([TRIGGER], "DROP FUNCTION bide_call_settled CASCADE"),
    ]
