"""The other failed calls that a retry reopens."""

import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("recovery", "0020_erasure"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="failed_siblings",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.UUIDField(), editable=False, null=True, size=None
            ),
        ),
    ]
