import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("humantasks", "0012_audit_indexes"),
    ]

    operations = [
        migrations.AddField(
            model_name="vote",
            name="to",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), null=True, size=None
            ),
        ),
    ]
