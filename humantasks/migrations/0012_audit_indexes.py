from django.contrib.postgres.operations import AddIndexConcurrently
from django.db import migrations, models


class Migration(migrations.Migration):
    atomic = False

    dependencies = [
        ("humantasks", "0011_requests"),
        ("recovery", "0025_starter_index"),
    ]

    operations = [
        AddIndexConcurrently(
            model_name="taskevent",
            index=models.Index(fields=["actor_key", "actor"], name="bide_task_event_actor"),
        ),
        AddIndexConcurrently(
            model_name="vote",
            index=models.Index(fields=["at"], name="bide_vote_at"),
        ),
    ]
