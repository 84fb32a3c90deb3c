from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("recovery", "0021_failed_siblings"),
    ]

    operations = [
        migrations.AlterField(
            model_name="membership",
            name="role",
            field=models.CharField(
                choices=[
                    ("viewer", "Viewer"),
                    ("auditor", "Auditor"),
                    ("member", "Member"),
                    ("admin", "Admin"),
                ],
                default="member",
                max_length=16,
            ),
        ),
    ]
