from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("humantasks", "0007_bar_accounts_addresses"),
    ]

    operations = [
        migrations.AddField(
            model_name="task",
            name="lost_to",
            field=models.JSONField(editable=False, null=True),
        ),
        migrations.AlterField(
            model_name="taskevent",
            name="action",
            field=models.CharField(
                choices=[
                    ("opened", "opened the task"),
                    ("claimed", "claimed it"),
                    ("started", "started work"),
                    ("released", "released it"),
                    ("reassigned", "reassigned it"),
                    ("delegated", "delegated it"),
                    ("commented", "commented"),
                    ("priority_changed", "changed the priority"),
                    ("due_changed", "changed the due date"),
                    ("reminded", "sent a reminder"),
                    ("escalated", "escalated it"),
                    ("reworded", "noted that a deploy has reworded"),
                    ("approved", "approved"),
                    ("rejected", "rejected"),
                    ("expired", "closed it as expired"),
                    ("cancelled", "closed it as cancelled"),
                ],
                max_length=32,
            ),
        ),
    ]
