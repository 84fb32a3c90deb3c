"""A claim's deadline gives notice after an outage, and a workspace can be capped."""

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("recovery", "0011_number_indexes")]

    operations = [
        migrations.AddField(
            model_name="deadline", name="notice", field=models.DurationField(editable=False, null=True)
        ),
        migrations.AddField(
            model_name="workspace",
            name="concurrency",
            field=models.PositiveIntegerField(
                blank=True,
                help_text="How many of its runs may be running at once, on all workers. Empty for any number.",
                null=True,
                validators=[MinValueValidator(1), MaxValueValidator(100_000)],
            ),
        ),
    ]
