import django.contrib.postgres.indexes
from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False

    dependencies = [("humantasks", "0009_outcomes_and_absences")]

    operations = [
        AddIndexConcurrently(
            model_name="task",
            index=models.Index(fields=["root_id"], name="bide_task_root"),
        ),
        AddIndexConcurrently(
            model_name="task",
            index=django.contrib.postgres.indexes.GinIndex(fields=["voters"], name="bide_task_voters"),
        ),
    ]
