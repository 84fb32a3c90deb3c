-- See recovery/base/sql_functions.py for how these are named and installed.

-- `plan` is an arm.NewDeadline. A null one arms nothing.
CREATE OR REPLACE FUNCTION @arm(plan json, p_key text, p_workspace text) RETURNS void LANGUAGE bounded AS $$
DECLARE
    urgency smallint := 0;
BEGIN
    IF plan->>'kind' = 'run.wake' THEN
        urgency := coalesce((SELECT priority FROM bide_run WHERE id = p_key::uuid), 0);
    END IF;
    IF plan IS NOT NULL THEN
        INSERT INTO bide_deadline (kind, key, workspace_id, queue, due_at, look_at, token, priority, notice)
        SELECT p.kind, p_key, p_workspace, p.queue, p.due_at, p.look_at, p.token, urgency, p.notice
        FROM json_to_record(plan)
            AS p(kind text, queue text, due_at timestamptz, look_at timestamptz, token uuid, notice interval)
        ON CONFLICT (kind, key) DO UPDATE
        SET queue = excluded.queue, due_at = excluded.due_at, look_at = excluded.look_at,
            token = excluded.token, priority = excluded.priority, notice = excluded.notice,
            failures = 0, last_error = '';
    END IF;
END $$;

CREATE OR REPLACE FUNCTION @disarm(p_kind text, p_keys text[]) RETURNS void LANGUAGE batched AS $$
BEGIN
    DELETE FROM bide_deadline WHERE id = ANY (ARRAY(
        SELECT (SELECT id FROM bide_deadline WHERE kind = p_kind AND key = given) FROM unnest(p_keys) given
    ));
END $$;

-- Null if the deadline may not fire: its token is stale, it is not due, or its queue is paused.
CREATE OR REPLACE FUNCTION @lateness(p_kind text, p_key text, p_token uuid, p_now timestamptz)
RETURNS interval LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT p_now - d.due_at FROM bide_deadline d
        WHERE d.kind = p_kind AND d.key = p_key AND d.token = p_token AND d.due_at <= p_now
          AND NOT EXISTS (SELECT FROM bide_pause p WHERE p.queue = d.queue)
    );
END $$;

-- The earliest look_at of each workspace in each queue that is not paused: one index probe for each.
CREATE OR REPLACE FUNCTION @earliest(OUT o_queue text, OUT o_workspace text, OUT o_look_at timestamptz)
RETURNS SETOF record LANGUAGE bounded SET enable_sort = off AS $$
BEGIN
    o_queue := '';
    o_workspace := '';
    LOOP
        SELECT queue, workspace_id, look_at INTO o_queue, o_workspace, o_look_at
        FROM bide_deadline WHERE (queue, workspace_id) > (o_queue, o_workspace)
        ORDER BY queue, workspace_id, look_at LIMIT 1;
        EXIT WHEN NOT FOUND;
        IF NOT EXISTS (SELECT FROM bide_pause WHERE queue = o_queue) THEN
            RETURN NEXT;
        END IF;
    END LOOP;
END $$;

-- Takes one page of a workspace's deadlines in a queue. What is due by p_horizon is marked as enqueued, and the rest is put off.
-- Given p_due_after, it takes only what was marked for a time after that.
-- A deadline's notice runs from now. It is longer, up to threefold, by as much as this look is late.
CREATE OR REPLACE FUNCTION @rearm_page(
    p_queue text, p_workspace text, p_before timestamptz, p_due_after timestamptz, p_size int,
    p_now timestamptz, p_horizon timestamptz, p_grace interval, p_lead interval
) RETURNS TABLE (o_kind text, o_key text, o_token uuid, o_due_at timestamptz) LANGUAGE bounded AS $$
BEGIN
    RETURN QUERY
    WITH page AS MATERIALIZED (
        SELECT id, CASE WHEN notice IS NULL THEN due_at
                        ELSE greatest(due_at, p_now + least(notice + (p_now - look_at), 3 * notice)) END AS due_at
        FROM bide_deadline
        WHERE queue = p_queue AND workspace_id = p_workspace AND look_at <= p_before
          AND look_at > coalesce(p_due_after + p_grace, '-infinity') AND due_at > coalesce(p_due_after, '-infinity')
        ORDER BY look_at LIMIT p_size FOR UPDATE SKIP LOCKED
    ), taken AS (
        UPDATE bide_deadline d
        SET look_at = CASE WHEN page.due_at <= p_horizon THEN greatest(page.due_at, p_now, p_before) + p_grace
                           ELSE page.due_at - p_lead END,
            due_at = page.due_at, notice = NULL,
            token = CASE WHEN d.notice IS NULL THEN d.token ELSE gen_random_uuid() END
        FROM page WHERE d.id = page.id AND d.id = ANY (ARRAY(SELECT id FROM page))
        RETURNING d.kind, d.key, d.token, d.due_at
    )
    SELECT t.kind::text, t.key::text, t.token, t.due_at FROM taken t ORDER BY t.due_at;
END $$;
