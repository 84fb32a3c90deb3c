from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("engagement", "0002_run_horizon")]

    operations = [
        migrations.AddField(
            model_name="suppression",
            name="look_alike_reason",
            field=models.CharField(editable=False, max_length=16, null=True),
        )
    ]
