from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("humantasks", "0013_vote_assignees")]

    operations = [
        migrations.AddField("task", "answered_key", models.TextField(blank=True, db_default="", default="")),
        migrations.AddField(
            "proposal", "edited_key", models.TextField(blank=True, db_default="", default="")
        ),
    ]
