"""Stored files, and the triggers that keep track of what refers to each."""

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

TRIGGERS = """
-- The lock keeps the file's removal out until the use has committed.
CREATE FUNCTION bide_keep_files(p_value text, p_workspace text, p_holder uuid, p_place uuid) RETURNS void
LANGUAGE sql AS $$
    INSERT INTO bide_file_use (file_id, holder, place)
    SELECT id, p_holder, p_place FROM bide_saved_file
    WHERE workspace_id = p_workspace
      AND id = ANY (ARRAY(SELECT (regexp_matches(p_value, 'bide-file-[0-9a-f]{32}', 'g'))[1])::varchar[])
    ORDER BY id FOR KEY SHARE
    ON CONFLICT DO NOTHING
$$;

-- Its arguments name the column of the value, and that of the holder.
CREATE FUNCTION bide_value_has_files() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    saved jsonb := to_jsonb(NEW);
BEGIN
    PERFORM bide_keep_files(saved ->> TG_ARGV[0], NEW.workspace_id, (saved ->> TG_ARGV[1])::uuid, NEW.id);
    RETURN NULL;
END $$;

CREATE FUNCTION bide_holders_gone() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM bide_file_use WHERE holder = ANY (ARRAY(SELECT id FROM gone));
    RETURN NULL;
END $$;

-- It arms even if another use is left, since another transaction may be deleting that one.
CREATE FUNCTION bide_file_uses_gone() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM gone) THEN
        INSERT INTO bide_deadline (kind, key, queue, workspace_id, due_at)
        SELECT 'file.remove', id, 'io', workspace_id, now() FROM bide_saved_file
        WHERE id IN (SELECT file_id FROM gone) ORDER BY id
        ON CONFLICT (kind, key) DO UPDATE
        SET due_at = excluded.due_at, look_at = excluded.look_at, token = excluded.token;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER bide_file_uses_gone AFTER DELETE ON bide_file_use REFERENCING OLD TABLE AS gone
FOR EACH STATEMENT EXECUTE FUNCTION bide_file_uses_gone();
"""
VALUES = [
    f"""
    CREATE TRIGGER {table}_{column}_has_files AFTER INSERT OR UPDATE OF {column} ON {table} FOR EACH ROW
    WHEN (strpos(NEW.{column}, 'bide-file-') > 0) EXECUTE FUNCTION bide_value_has_files('{column}', '{holder}')
    """
    for table, column, holder in [
        ("bide_run", "input", "id"),
        ("bide_run", "result", "id"),
        ("bide_call", "result", "run_id"),
        ("bide_receipt", "payload", "id"),
        ("bide_schedule", "input", "id"),
    ]
]
HOLDERS = [
    f"""
    CREATE TRIGGER {table}_frees_files AFTER DELETE ON {table} REFERENCING OLD TABLE AS gone
    FOR EACH STATEMENT EXECUTE FUNCTION bide_holders_gone()
    """
    for table in ("bide_run", "bide_receipt", "bide_schedule")
]
DROP = "DROP FUNCTION bide_keep_files, bide_value_has_files, bide_holders_gone, bide_file_uses_gone CASCADE"


class Migration(migrations.Migration):
    dependencies = [
        ("recovery", "0018_rejected_index"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="SavedFile",
            fields=[
                ("id", models.CharField(max_length=42, primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=255)),
                ("size", models.PositiveBigIntegerField()),
                ("sha256", models.CharField(max_length=64)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "uploaded_by",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "workspace",
                    models.ForeignKey(
                        db_constraint=False,
                        db_default="default",
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="+",
                        to="recovery.workspace",
                    ),
                ),
            ],
            options={
                "verbose_name": "file",
                "db_table": "bide_saved_file",
            },
        ),
        migrations.CreateModel(
            name="FileUse",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("holder", models.UUIDField(db_index=True)),
                ("place", models.UUIDField()),
                (
                    "file",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="uses",
                        to="recovery.savedfile",
                    ),
                ),
            ],
            options={
                "db_table": "bide_file_use",
                "constraints": [
                    models.UniqueConstraint(fields=("file", "holder", "place"), name="bide_file_use_once")
                ],
            },
        ),
        migrations.RunSQL([TRIGGERS, *VALUES, *HOLDERS], DROP),
    ]
