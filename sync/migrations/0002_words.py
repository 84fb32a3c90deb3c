from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("sync", "0001_initial")]

    operations = [
        migrations.RunSQL(
            """
            CREATE TEXT SEARCH DICTIONARY bide_stem (TEMPLATE = snowball, LANGUAGE = english);
            CREATE TEXT SEARCH CONFIGURATION bide_code (COPY = simple);
            ALTER TEXT SEARCH CONFIGURATION bide_code ALTER MAPPING FOR asciiword, word WITH bide_stem;
            """,
            "DROP TEXT SEARCH CONFIGURATION bide_code; DROP TEXT SEARCH DICTIONARY bide_stem;",
        )
    ]
