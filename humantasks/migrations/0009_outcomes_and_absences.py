import django.contrib.postgres.fields
import django.contrib.postgres.indexes
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import recovery.ids


class Migration(migrations.Migration):
    dependencies = [
        ("auth", "0012_alter_user_first_name_max_length"),
        ("humantasks", "0008_task_lost_to"),
        ("recovery", "0022_auditors"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Absence",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=recovery.ids.new_id, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("first_day", models.DateField()),
                ("last_day", models.DateField()),
                ("set_by", models.CharField(editable=False, max_length=255)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now, editable=False)),
            ],
            options={
                "db_table": "bide_absence",
                "ordering": ["first_day", "id"],
            },
        ),
        migrations.CreateModel(
            name="Preference",
            fields=[
                (
                    "user",
                    models.OneToOneField(
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="+",
                        serialize=False,
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                ("language", models.CharField(blank=True, max_length=16)),
                ("is_chosen", models.BooleanField(default=False)),
                ("time_zone", models.CharField(blank=True, max_length=64)),
            ],
            options={
                "db_table": "bide_preference",
            },
        ),
        migrations.AddField(
            model_name="barewait",
            name="attachments",
            field=models.JSONField(blank=True, db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="barewait",
            name="excluded",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), blank=True, db_default=[], default=list, size=None
            ),
        ),
        migrations.AddField(
            model_name="barewait",
            name="outcomes",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="task",
            name="asked_by",
            field=models.CharField(blank=True, db_default="", default="", max_length=255),
        ),
        migrations.AddField(
            model_name="task",
            name="asked_key",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="task",
            name="attachments",
            field=models.JSONField(blank=True, db_default=[], default=list),
        ),
        migrations.AddField(
            model_name="task",
            name="excluded",
            field=django.contrib.postgres.fields.ArrayField(
                base_field=models.TextField(), blank=True, db_default=[], default=list, size=None
            ),
        ),
        migrations.AddField(
            model_name="task",
            name="outcomes",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="task",
            name="process",
            field=models.CharField(blank=True, db_default="", default="", max_length=200),
        ),
        migrations.AddField(
            model_name="task",
            name="root_id",
            field=models.UUIDField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="taskevent",
            name="facts",
            field=models.JSONField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="vote",
            name="behalf_key",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AlterField(
            model_name="task",
            name="default",
            field=models.CharField(blank=True, max_length=32),
        ),
        migrations.AlterField(
            model_name="task",
            name="outcome",
            field=models.CharField(blank=True, max_length=32),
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
                    ("answered", "answered"),
                    ("expired", "closed it as expired"),
                    ("cancelled", "closed it as cancelled"),
                ],
                max_length=32,
            ),
        ),
        migrations.AlterField(
            model_name="vote",
            name="outcome",
            field=models.CharField(max_length=32),
        ),
        migrations.AddField(
            model_name="absence",
            name="substitute",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddField(
            model_name="absence",
            name="user",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE, related_name="+", to=settings.AUTH_USER_MODEL
            ),
        ),
        migrations.AddConstraint(
            model_name="absence",
            constraint=models.CheckConstraint(
                condition=models.Q(("last_day__gte", models.F("first_day"))), name="bide_absence_in_order"
            ),
        ),
        migrations.AddConstraint(
            model_name="absence",
            constraint=models.CheckConstraint(
                condition=models.Q(("user", models.F("substitute")), _negated=True),
                name="bide_absence_of_another",
            ),
        ),
    ]
