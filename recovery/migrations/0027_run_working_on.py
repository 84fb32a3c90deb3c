from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("recovery", "0026_form_submissions"),
    ]

    operations = [
        migrations.AddField(
            model_name="run",
            name="working_on",
            field=models.JSONField(editable=False, null=True),
        ),
    ]
