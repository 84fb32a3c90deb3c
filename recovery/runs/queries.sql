-- The transitions that every run makes. Each locks the run first and its deadlines last. See queries.py for the callers.

-- Inserts the runs, and returns the ids of those that are new. The others have a used key, or no workspace.
CREATE OR REPLACE FUNCTION @start_runs(p_runs json, p_wake json) RETURNS SETOF uuid
LANGUAGE batched AS $$
BEGIN
    RETURN QUERY
    WITH started AS (
        INSERT INTO bide_run (
            id, workspace_id, flow, key, input, parent_call_id, started_by_id, created_at, labels, priority, trace,
            source_id, origin, revision, key_seed
        )
        SELECT id, workspace_id, flow, key, input, parent_call_id, started_by_id, created_at, labels,
               priority, trace, source_id, origin, revision, key_seed
        FROM json_populate_recordset(NULL::bide_run, p_runs) new
        WHERE (SELECT true FROM bide_workspace WHERE name = new.workspace_id)
        ON CONFLICT (workspace_id, key) WHERE key IS NOT NULL DO NOTHING
        RETURNING id, workspace_id, priority
    ), armed AS (
        INSERT INTO bide_deadline (kind, key, workspace_id, queue, due_at, look_at, token, priority)
        -- A microsecond apart, since runs that are due at the same moment are claimed in no fixed order.
        SELECT 'run.wake', id, workspace_id, 'runs', due_at - (rank() OVER (ORDER BY id DESC) - 1) * interval '1 us',
               look_at, token, priority
        FROM started, json_to_record(p_wake) AS wake (due_at timestamptz, look_at timestamptz, token uuid)
    )
    SELECT id FROM started;
END $$;

-- One snapshot gives the revision and the calls that belong to it: all, or those that have changed since a number.
-- No rows: the lease is lost, or the segment is gone, as after a restore. Either may be null.
-- If the outcomes (results and errors) come to more than p_most bytes, those of more than p_small are left out.
CREATE OR REPLACE FUNCTION @history(p_run uuid, p_lease uuid, p_segment uuid, p_since bigint, p_most int, p_small int)
RETURNS TABLE (
    o_revision int, o_generation int, o_parked bigint, o_id uuid, o_branch text, o_name varchar, o_count int, o_kind varchar,
    o_digest varchar, o_state varchar, o_result text, o_error text, o_attempts int, o_stop_reason text,
    o_settled_at timestamptz, o_number bigint, o_settled_number bigint, o_races text[], o_code varchar,
    o_read_outside boolean, o_shown varchar, o_skippable boolean, o_lost boolean, o_inline boolean,
    o_cancelled boolean, o_left_out int
) LANGUAGE bounded SET plan_cache_mode = force_generic_plan SET enable_seqscan = off SET enable_bitmapscan = off AS $$
BEGIN
    RETURN QUERY
    SELECT revision, generation, parked_number, id, branch, name, count, kind, digest, state,
           CASE WHEN left_out = 0 OR state <> 'succeeded' THEN result END,
           CASE WHEN left_out = 0 OR state <> 'failed' THEN error END,
           attempts, stop_reason, settled_at, number, settled_number, races, code, read_outside, shown, skippable,
           lost, inline, cancelled, left_out
    FROM (
        SELECT r.revision, r.generation, r.parked_number, c.*,
               CASE WHEN size > p_small AND sum(size) OVER () > p_most THEN size ELSE 0 END AS left_out
        FROM bide_run r LEFT JOIN (
            SELECT * FROM bide_call WHERE run_id = p_run AND p_since IS NULL
            UNION ALL
            SELECT * FROM bide_call WHERE run_id = p_run AND coalesce(settled_number, number) > p_since
        ) c ON true,
             -- The length is in a value's header, so this reads no value.
             octet_length(CASE c.state WHEN 'succeeded' THEN c.result WHEN 'failed' THEN c.error END) AS size
        WHERE r.id = p_run AND (p_lease IS NULL OR r.attempt_id = p_lease)
          AND (p_segment IS NULL OR EXISTS (SELECT FROM bide_segment WHERE id = p_segment))
    ) calls;
END $$;

CREATE OR REPLACE FUNCTION @outcomes(p_calls uuid[]) RETURNS TABLE (o_call uuid, o_text text) LANGUAGE bounded AS $$
BEGIN
    RETURN QUERY SELECT id, CASE state WHEN 'failed' THEN error ELSE result END FROM bide_call WHERE id = ANY (p_calls);
END $$;

CREATE OR REPLACE FUNCTION @copy_outcomes(p_from uuid[], p_to uuid[]) RETURNS void LANGUAGE bounded AS $$
BEGIN
    UPDATE bide_call copy SET result = source.result, error = source.error
    FROM unnest(p_from, p_to) AS pair (source_id, copy_id) JOIN bide_call source ON source.id = pair.source_id
    WHERE copy.id = pair.copy_id;
END $$;

-- Records calls that are new, or due another attempt, and returns their ids. It waits for no run's lock, and passes
-- over a call whose run is locked or no longer under its lease.
CREATE OR REPLACE FUNCTION @save_calls(p_calls json) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    ids uuid[];
BEGIN
    WITH saved AS (
        INSERT INTO bide_call AS old (
            id, run_id, workspace_id, branch, name, count, kind, digest, state, result, error, attempts,
            stop_reason, summary, correlation, due_at, created_at, settled_at, races, checksums, code, read_outside,
            shown, inline, cancelled
        )
        SELECT c.id, c.run_id, held.workspace_id, c.branch, c.name, c.count, c.kind, c.digest, c.state,
               c.result, c.error, c.attempts, c.stop_reason, c.summary, c.correlation, c.due_at,
               c.created_at, c.settled_at, c.races, c.checksums, c.code, c.read_outside, c.shown, c.inline, c.cancelled
        FROM json_populate_recordset(NULL::bide_call, p_calls) c, LATERAL (
            SELECT workspace_id FROM bide_run WHERE id = c.run_id AND attempt_id = c.attempt_id
            FOR NO KEY UPDATE SKIP LOCKED
        ) held
        ON CONFLICT (run_id, branch, name, count) DO UPDATE
        SET state = excluded.state, result = excluded.result, error = excluded.error, attempts = excluded.attempts,
            stop_reason = excluded.stop_reason, due_at = excluded.due_at, settled_at = excluded.settled_at,
            inline = false
        WHERE old.state = 'ready' AND old.attempts < excluded.attempts
        RETURNING id
    )
    SELECT array_agg(id) INTO ids FROM saved;
    RETURN ids;
END $$;

-- The same for one call. It waits for the lock, and says what stood in the way: 'changed' means that the call is
-- neither new nor due another attempt.
CREATE OR REPLACE FUNCTION @save_call(p_run uuid, p_lease uuid, p_calls json, p_due json)
RETURNS text LANGUAGE batched AS $$
DECLARE
    workspace text;
    call_id uuid;
BEGIN
    SELECT workspace_id INTO workspace FROM bide_run WHERE id = p_run AND attempt_id = p_lease FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN 'lost';
    END IF;
    call_id := (@save_calls(p_calls))[1];
    IF call_id IS NULL THEN
        RETURN 'changed';
    END IF;
    IF p_due IS NOT NULL THEN
        PERFORM @arm(p_due, call_id::text, workspace);
    END IF;
    RETURN 'saved';
END $$;

-- The one way out of 'running': ends leases, closes their segments, and returns the leases' ids. It waits for no run's
-- lock, and passes over a run that is locked, has lost its lease or has another revision than the one given.
-- Unless p_with_slots, it also passes over a run that has a slot, which it would not free.
CREATE OR REPLACE FUNCTION @release_runs(p_releases json, p_with_slots boolean) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    leases uuid[];
BEGIN
    WITH held AS (
        SELECT given.*, r.*, greatest(given.at, r.claimed_at) AS ended
        FROM json_to_recordset(p_releases)
            AS given (run uuid, lease uuid, revision int, status text, closure text, result text, at timestamptz),
        LATERAL (
            SELECT claimed_at, worker, code_version, policy_version FROM bide_run
            WHERE id = given.run AND attempt_id = given.lease AND revision = coalesce(given.revision, revision)
              AND (p_with_slots OR (SELECT true FROM bide_slot WHERE run_id = given.run LIMIT 1) IS NULL)
            FOR NO KEY UPDATE SKIP LOCKED
        ) r
    ), released AS (
        UPDATE bide_run r
        SET status = held.status, result = held.result, attempt_id = NULL, claim_expires_at = NULL,
            crashes = 0, misfit_since = NULL, stop_reason = '',
            parked_number = CASE WHEN held.revision IS NULL THEN parked_number ELSE nextval('bide_number') END,
            finished_at = CASE WHEN held.status IN ('succeeded', 'failed', 'cancelled') THEN ended END,
            compute_ms = compute_ms + 1000 * extract(epoch FROM ended - held.claimed_at)
        -- Not a plain join, for which a plan made on an empty table would read every run.
        FROM held WHERE r.id = ANY (ARRAY(SELECT run FROM held)) AND (r.id = held.run) IS TRUE
    ), closed AS (
        INSERT INTO bide_segment (id, run_id, started_at, ended_at, closure, worker, code_version, policy_version)
        SELECT lease, run, claimed_at, ended, closure, worker, code_version, policy_version FROM held
    ), disarmed AS (
        DELETE FROM bide_deadline WHERE id = ANY (ARRAY(
            SELECT (SELECT id FROM bide_deadline WHERE kind = 'run.lease' AND key = run::text) FROM held
        ))
    )
    SELECT array_agg(lease),
           (SELECT count(@count('bide_segments', closure, closed)) FROM (
               SELECT closure, count(*) FROM held GROUP BY closure
           ) AS counts (closure, closed))
    INTO leases FROM held;
    RETURN leases;
END $$;

-- The same for one run. It waits for the lock, and says what stood in the way: 'changed' is another revision.
-- It also arms p_next, and frees the run's slots.
CREATE OR REPLACE FUNCTION @release_run(
    p_run uuid, p_lease uuid, p_releases json, p_finished boolean, p_now timestamptz, p_next json, p_wake json,
    OUT o_written text, OUT o_armed text
) LANGUAGE batched AS $$
DECLARE
    workspace text;
BEGIN
    SELECT workspace_id INTO workspace FROM bide_run WHERE id = p_run AND attempt_id = p_lease FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        o_written := 'lost';
    ELSIF @release_runs(p_releases, true) IS NULL THEN
        o_written := 'changed';
    ELSE
        o_written := 'saved';
        IF p_next IS NOT NULL THEN
            PERFORM @arm(p_next, p_run::text, workspace);
        END IF;
        o_armed := @free_slots(p_run, p_finished, p_now, p_wake);
    END IF;
END $$;

-- Raises the revision, so that a running worker cannot park past the change, and queues a parked run.
CREATE OR REPLACE FUNCTION @wake_run(p_run uuid, p_unblock boolean, p_wake json) RETURNS boolean
LANGUAGE bounded AS $$
DECLARE
    workspace text;
    woken boolean;
BEGIN
    SELECT workspace_id, status = 'waiting' OR (p_unblock AND status = 'blocked') INTO workspace, woken
    FROM bide_run WHERE id = p_run FOR NO KEY UPDATE;
    UPDATE bide_run
    SET revision = revision + 1,
        status = CASE WHEN woken THEN 'queued' ELSE status END,
        stop_reason = CASE WHEN woken THEN '' ELSE stop_reason END
    WHERE id = p_run;
    IF woken THEN
        PERFORM @arm(p_wake, p_run::text, workspace);
    END IF;
    RETURN woken;
END $$;

-- The write of settle_wait, which holds the run's lock.
CREATE OR REPLACE FUNCTION @end_wait(
    p_call uuid, p_state text, p_result text, p_error text, p_now timestamptz, OUT o_kind text, OUT o_state text
) LANGUAGE plpgsql AS $$
BEGIN
    UPDATE bide_call
    SET state = coalesce(
            p_state, CASE WHEN kind = 'timer' THEN 'succeeded'
                          WHEN kind IN ('step', 'effect', 'transaction') THEN 'ready' ELSE 'expired' END),
        result = p_result, error = coalesce(p_error, error), settled_at = p_now
    WHERE id = p_call
    RETURNING kind, state INTO o_kind, o_state;
    DELETE FROM bide_deadline WHERE kind = 'wait.due' AND key = p_call::text;
END $$;

-- The compare-and-set that answer and timeout race through. A cancel takes the same lock. No rows: lost.
-- With no state given, the wait's time is up. With one, its time must not be up.
CREATE OR REPLACE FUNCTION @settle_wait(
    p_call uuid, p_state text, p_result text, p_error text, p_now timestamptz, p_wake json
) RETURNS TABLE (o_run uuid, o_kind text, o_state text, o_woken boolean) LANGUAGE bounded AS $$
DECLARE
    own_due timestamptz;
    overdue uuid;
BEGIN
    SELECT id INTO o_run FROM bide_run WHERE id = (SELECT run_id FROM bide_call WHERE id = p_call)
    FOR NO KEY UPDATE;
    SELECT due_at INTO own_due FROM bide_call
    WHERE id = p_call AND state = 'waiting' AND coalesce(due_at <= p_now, false) = (p_state IS NULL);
    IF NOT FOUND THEN
        RETURN;
    END IF;
    -- A timer that was due earlier settles first, however late its own deadline fires.
    FOR overdue IN
        SELECT id FROM bide_call
        WHERE run_id = o_run AND state = 'waiting' AND kind IN ('timer', 'signal') AND due_at < least(own_due, p_now)
        ORDER BY due_at, number
    LOOP
        PERFORM @end_wait(overdue, NULL, 'null', NULL, p_now);
    END LOOP;
    SELECT * INTO o_kind, o_state FROM @end_wait(p_call, p_state, p_result, p_error, p_now);
    o_woken := @wake_run(o_run, false, p_wake);
    RETURN NEXT;
END $$;

-- The whole fire of a wait's deadline, for the kinds of wait that have no hook to run.
CREATE OR REPLACE FUNCTION @fire_wait(p_call uuid, p_token uuid, p_now timestamptz, p_wake json)
RETURNS TABLE (o_run uuid, o_kind text, o_state text, o_woken boolean) LANGUAGE bounded AS $$
DECLARE
    late interval := @lateness('wait.due', p_call::text, p_token, p_now);
BEGIN
    IF late IS NOT NULL
       AND EXISTS (SELECT FROM bide_call WHERE id = p_call AND kind IN ('timer', 'signal', 'step', 'effect')) THEN
        RETURN QUERY SELECT * FROM @settle_wait(p_call, NULL, 'null', NULL, p_now, p_wake);
        IF FOUND THEN
            PERFORM @count_fire('timers', late);
        END IF;
    END IF;
END $$;

-- The same for many. It is the one transition that locks several runs, so it waits for none.
CREATE OR REPLACE FUNCTION @fire_waits(p_tokens json, p_now timestamptz, p_wake json)
RETURNS TABLE (o_call uuid, o_run uuid, o_woken boolean) LANGUAGE bounded AS $$
DECLARE
    token uuid;
BEGIN
    FOR o_call, token IN SELECT * FROM json_each_text(p_tokens) LOOP
        PERFORM FROM bide_run WHERE id = (SELECT run_id FROM bide_call WHERE id = o_call)
        FOR NO KEY UPDATE SKIP LOCKED;
        CONTINUE WHEN NOT FOUND;
        RETURN QUERY SELECT o_call, fired.o_run, fired.o_woken FROM @fire_wait(o_call, token, p_now, p_wake) fired;
    END LOOP;
END $$;

-- Whether this is the run's lease, or the claim under which a named queue's worker attempts one of its calls.
CREATE OR REPLACE FUNCTION @is_held(p_run uuid, p_lease uuid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN EXISTS (SELECT FROM bide_run WHERE id = p_run AND attempt_id = p_lease)
        OR EXISTS (SELECT FROM bide_job WHERE attempt_id = p_lease)
        OR EXISTS (SELECT FROM bide_call WHERE run_id = p_run AND attempt_id = p_lease);
END $$;

-- False if the lease is lost. It locks nothing of the run's, so a heartbeat never holds up an answer.
CREATE OR REPLACE FUNCTION @save_heartbeat(
    p_run uuid, p_lease uuid, p_branch text, p_name text, p_count int, p_progress text, p_now timestamptz
) RETURNS boolean LANGUAGE bounded AS $$
BEGIN
    INSERT INTO bide_heartbeat (run_id, branch, name, count, progress, at)
    SELECT id, p_branch, p_name, p_count, p_progress, p_now FROM bide_run WHERE id = p_run AND @is_held(p_run, p_lease)
    ON CONFLICT (run_id, branch, name, count) DO UPDATE SET progress = excluded.progress, at = excluded.at;
    RETURN FOUND;
END $$;
