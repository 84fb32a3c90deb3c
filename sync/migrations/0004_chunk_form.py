from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("sync", "0003_search_page")]

    operations = [
        migrations.AddField(
            model_name="chunk", name="form", field=models.PositiveSmallIntegerField(db_default=0)
        ),
        migrations.AddIndex(
            model_name="chunk",
            index=models.Index(condition=models.Q(form=0), fields=["repository"], name="bide_chunk_old_form"),
        ),
        migrations.RunSQL(
            """
            CREATE FUNCTION bide_rebuild_old_chunk() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN
                INSERT INTO bide_deadline (kind, key, queue, due_at, workspace_id)
                SELECT 'sync.rebuild', id::text, 'io', now(), workspace_id
                FROM bide_repository WHERE id = NEW.repository_id
                ON CONFLICT (kind, key) DO NOTHING;
                RETURN NULL;
            END $$;
            CREATE TRIGGER bide_rebuild_old_chunk AFTER INSERT ON bide_chunk
            FOR EACH ROW WHEN (NEW.form = 0) EXECUTE FUNCTION bide_rebuild_old_chunk();
            """,
            "DROP FUNCTION bide_rebuild_old_chunk CASCADE;",
        ),
    ]
