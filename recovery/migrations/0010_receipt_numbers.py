"""Signals are delivered in the order of these numbers."""

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("recovery", "0009_call_numbers")]

    operations = [
        # In two steps, so that the rows that are there get no number and the table is not rewritten.
        migrations.AddField(
            model_name="receipt",
            name="number",
            field=models.BigIntegerField(editable=False, null=True),
        ),
        migrations.AlterField(
            model_name="receipt",
            name="number",
            field=models.BigIntegerField(
                db_default=models.Func(models.Value("bide_number"), function="nextval"),
                editable=False,
                null=True,
            ),
        ),
    ]
