-- The slots and the queues of concurrency keys. A key's name begins with the name of its lock. Whoever holds such a
-- lock waits for no run and no slot, so a caller's long transaction holds up nobody here. See slots.py for the callers.

CREATE OR REPLACE FUNCTION @key_lock(p_key text) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT hashtextextended(split_part(p_key, '.', 1), 0)
$$;

CREATE OR REPLACE FUNCTION @slots_held(p_key text, p_now timestamptz) RETURNS int LANGUAGE bounded AS $$
BEGIN
    RETURN (SELECT count(*) FROM bide_slot WHERE lane = p_key AND held AND coalesce(expires_at > p_now, true));
END $$;

-- The size of a key, as its queue has it. Null if no run is queued.
CREATE OR REPLACE FUNCTION @queued_size(p_key text) RETURNS int LANGUAGE bounded SET enable_sort = off AS $$
BEGIN
    RETURN (SELECT size FROM bide_slot WHERE lane = p_key AND NOT held ORDER BY priority DESC, run_id LIMIT 1);
END $$;

CREATE OR REPLACE FUNCTION @resize_queue(p_key text, p_size int, p_about text) RETURNS void LANGUAGE bounded AS $$
BEGIN
    UPDATE bide_slot SET size = p_size, about = p_about
    WHERE id IN (SELECT id FROM bide_slot WHERE lane = p_key AND NOT held FOR UPDATE SKIP LOCKED);
END $$;

CREATE OR REPLACE FUNCTION @due(p_wake json, p_at timestamptz) RETURNS json LANGUAGE sql STABLE AS $$
    SELECT (p_wake::jsonb || jsonb_build_object('due_at', p_at))::json
$$;

-- Wakes the first queued runs, as many as there is room for, up to 100. Each of them dequeues again as it is admitted.
-- Returns one that it woke.
CREATE OR REPLACE FUNCTION @dequeue(p_key text, p_now timestamptz, p_wake json) RETURNS uuid
LANGUAGE bounded SET enable_sort = off AS $$
DECLARE
    room int;
    queued record;
    woken uuid;
    due_at timestamptz := (p_wake->>'due_at')::timestamptz - interval '100 us';
BEGIN
    PERFORM pg_advisory_xact_lock(@key_lock(p_key));
    DELETE FROM bide_slot WHERE id = ANY (ARRAY(
        SELECT id FROM bide_slot WHERE lane = p_key AND held AND expires_at <= p_now FOR UPDATE SKIP LOCKED
    ));
    room := coalesce(@queued_size(p_key), 0) - @slots_held(p_key, p_now);
    FOR queued IN
        SELECT id, run_id, workspace_id, called FROM bide_slot WHERE lane = p_key AND NOT held
        ORDER BY priority DESC, run_id LIMIT greatest(least(room, 100), 0)
    LOOP
        CONTINUE WHEN queued.called;
        -- A locked slot is being cancelled. Its run is woken all the same, since that may be rolled back.
        UPDATE bide_slot SET called = true
        WHERE id = (SELECT id FROM bide_slot WHERE id = queued.id FOR UPDATE SKIP LOCKED);
        IF NOT EXISTS (SELECT FROM bide_deadline WHERE kind = (SELECT 'run.wake') AND key = queued.run_id::text) THEN
            due_at := due_at + interval '1 us';  -- so that they are claimed in this order
            PERFORM @arm(@due(p_wake, due_at), queued.run_id::text, queued.workspace_id);
            woken := queued.run_id;
        END IF;
    END LOOP;
    RETURN woken;
END $$;

-- Takes a flow's lock, and then the lock of the workspace's next run if that is one of this flow's.
-- It gives what the run's keys are made from. o_locked is p_locked, and the runs that were passed over as locked.
CREATE OR REPLACE FUNCTION @next_to_admit(
    p_workspace text, p_flow text, p_lock text, p_limited jsonb, p_locked uuid[], p_with_input boolean, p_now timestamptz,
    OUT o_locked uuid[], OUT o_run uuid, OUT o_input text, OUT o_resumes boolean,
    OUT o_paused boolean, OUT o_flow_size int, OUT o_workspace_size int
) LANGUAGE bounded SET enable_sort = off AS $$
DECLARE
    next record;
BEGIN
    PERFORM pg_advisory_xact_lock(@key_lock(p_lock));
    next := @next_runs_in(p_workspace, 1, p_limited, p_flow, p_locked, p_now);
    o_locked := next.o_locked;
    IF next.o_flow = p_flow THEN
        SELECT r.id, CASE WHEN p_with_input THEN r.input END, r.attempts > 0 AND r.crashes = 0,
               coalesce(c.paused, false), c.concurrency, w.concurrency
        INTO o_run, o_input, o_resumes, o_paused, o_flow_size, o_workspace_size
        FROM bide_run r JOIN bide_workspace w ON w.name = p_workspace
        LEFT JOIN bide_flow_control c ON c.workspace_id = p_workspace AND c.flow = p_flow
        WHERE r.id = next.o_runs[1];
    END IF;
END $$;

-- Gives a locked run a slot of each key, or else a place in the queue of the first key that has no room for it.
-- The runs ahead of it in one queue may need its other keys too, so it passes fewer of them than its smallest key's size.
-- A key of size p_unlimited is a limit that has been lifted. It takes no slot, and counts only until its queue is empty.
-- o_first names the keys of rates whose only slot it took. No deadline is set for their slots to expire.
CREATE OR REPLACE FUNCTION @admit_run(
    p_run uuid, p_keys json, p_unlimited int, p_now timestamptz, p_wake json,
    OUT o_admitted boolean, OUT o_woken uuid, OUT o_first text[]
) LANGUAGE bounded SET enable_sort = off AS $$
DECLARE
    run record;
    wanted bide_slot;
    taken bide_slot[] := '{}';
    left_keys text[];
    resized text[] := '{}';
    holders int;
    room int;
    changed_key text;
    smallest int := (SELECT greatest(min((key->>'size')::int), 1) FROM json_array_elements(p_keys) key);
BEGIN
    SELECT workspace_id, priority INTO run FROM bide_run WHERE id = p_run;
    left_keys := ARRAY(SELECT lane FROM bide_slot WHERE run_id = p_run AND NOT held);
    o_admitted := true;
    o_first := '{}';
    FOR wanted IN SELECT * FROM json_populate_recordset(NULL::bide_slot, p_keys) LOOP
        CONTINUE WHEN wanted.keep AND EXISTS (SELECT FROM bide_slot WHERE run_id = p_run AND keep AND lane = wanted.lane);
        CONTINUE WHEN wanted.size = p_unlimited AND @queued_size(wanted.lane) IS NULL;
        PERFORM pg_advisory_xact_lock(@key_lock(wanted.lane));
        -- The size in the code that is running now holds for every queued run.
        IF @queued_size(wanted.lane) <> wanted.size THEN
            PERFORM @resize_queue(wanted.lane, wanted.size, wanted.about);
            resized := resized || wanted.lane::text;
        END IF;
        holders := @slots_held(wanted.lane, p_now);
        room := least(wanted.size - holders, smallest);
        o_admitted := room > 0 AND room > (
            SELECT count(*) FROM (
                (SELECT FROM bide_slot WHERE lane = wanted.lane AND NOT held AND priority > run.priority
                 ORDER BY priority DESC, run_id)
                UNION ALL
                (SELECT FROM bide_slot
                 WHERE lane = wanted.lane AND NOT held AND priority = run.priority AND run_id < p_run ORDER BY run_id)
                LIMIT greatest(room, 0)
            ) ahead
        );
        IF NOT o_admitted THEN
            wanted.keep := false;
            wanted.expires_at := NULL;
            taken := ARRAY[wanted];
            o_first := '{}';
            IF room = smallest AND smallest < wanted.size THEN  -- it would wake itself. Those ahead will, as they leave.
                left_keys := array_remove(left_keys, wanted.lane::text);
            END IF;
            DELETE FROM bide_deadline WHERE kind = (SELECT 'run.wake') AND key = p_run::text;
            EXIT;
        ELSIF wanted.expires_at IS NOT NULL AND holders = 0 THEN
            o_first := o_first || wanted.lane::text;
        END IF;
        IF wanted.size < p_unlimited THEN
            taken := taken || wanted;
        END IF;
    END LOOP;
    DELETE FROM bide_slot WHERE run_id = p_run AND NOT held;
    INSERT INTO bide_slot (workspace_id, run_id, lane, about, size, priority, held, keep, expires_at, called)
    SELECT run.workspace_id, p_run, lane, about, size, run.priority, o_admitted, keep, expires_at, false
    FROM unnest(taken);
    FOREACH changed_key IN ARRAY left_keys || resized || o_first LOOP
        o_woken := coalesce(@dequeue(changed_key, p_now, p_wake), o_woken);
    END LOOP;
END $$;

-- Gives up a run's slots, and returns the deadlines that it armed. Given p_wake, it dequeues each key whose lock is free.
-- The others get a deadline for that. It is keyed by the run too, so that no other run waits for its row.
CREATE OR REPLACE FUNCTION @free_slots(p_run uuid, p_finished boolean, p_now timestamptz, p_wake json) RETURNS text
LANGUAGE bounded AS $$
DECLARE
    freed record;
    woken uuid;
    armed jsonb := '[]';
BEGIN
    IF NOT EXISTS (SELECT FROM bide_slot WHERE run_id = p_run) THEN
        RETURN NULL;
    END IF;
    FOR freed IN
        WITH gone AS (
            DELETE FROM bide_slot WHERE run_id = p_run AND expires_at IS NULL AND (p_finished OR NOT keep)
            RETURNING id, lane, workspace_id
        )
        SELECT lane, workspace_id FROM gone ORDER BY id DESC
    LOOP
        IF p_wake IS NOT NULL AND pg_try_advisory_xact_lock(@key_lock(freed.lane)) THEN
            woken := @dequeue(freed.lane, p_now, p_wake);
            -- The next key is narrower, so its runs are claimed before these.
            p_wake := @due(p_wake, (p_wake->>'due_at')::timestamptz - interval '100 us');
            IF woken IS NOT NULL THEN
                armed := armed || jsonb_build_array(jsonb_build_array('run.wake', woken, p_wake->>'token', 'runs'));
            END IF;
        ELSE
            INSERT INTO bide_deadline (kind, key, workspace_id, due_at, look_at)
            VALUES ('lane.call', freed.lane || '.' || p_run, freed.workspace_id, p_now, p_now + interval '2 s')
            ON CONFLICT (kind, key) DO UPDATE
            SET due_at = excluded.due_at, look_at = excluded.look_at, token = excluded.token
            RETURNING armed || jsonb_build_array(jsonb_build_array(kind, key, token, queue)) INTO armed;
        END IF;
    END LOOP;
    RETURN armed;
END $$;
