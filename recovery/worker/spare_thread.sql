-- See spare_thread.py for the caller.

-- p_first is the lowest id of a run that was started at p_since or later.
CREATE OR REPLACE FUNCTION @active_workspaces(p_since timestamptz, p_first uuid, p_default text, p_most int)
RETURNS SETOF text LANGUAGE batched SET enable_sort = off AS $$
DECLARE
    lowest CONSTANT uuid := '00000000-0000-0000-0000-000000000000';
BEGIN
    RETURN QUERY
    SELECT name::text FROM bide_workspace w
    WHERE created_at >= p_since AND name <> p_default
       OR (
           SELECT true FROM (
               VALUES ('queued', lowest), ('running', lowest), ('waiting', lowest),
                      ('blocked', p_first), ('succeeded', p_first), ('failed', p_first), ('cancelled', p_first)
           ) AS wanted (status, id), LATERAL (
               -- Only the index on these three can serve this, whatever the statistics say.
               SELECT workspace_id, status FROM bide_run
               WHERE (workspace_id, status, id) >= (w.name, wanted.status, wanted.id)
               ORDER BY workspace_id, status, id LIMIT 1
           ) next
           WHERE (next.workspace_id, next.status) = (w.name, wanted.status) LIMIT 1
       )
       OR (SELECT true FROM bide_api_key WHERE workspace_id = w.name AND created_at >= p_since LIMIT 1)
    LIMIT p_most;
END $$;
