-- The transitions that every run makes. Each locks the run first and its deadlines last. See queries.py for the callers.

CREATE OR REPLACE FUNCTION @start_run(p_run json, p_input text, p_wake json)
RETURNS TABLE (o_id uuid, o_flow text) LANGUAGE bounded AS $$
DECLARE
    new bide_run := json_populate_record(NULL::bide_run, p_run);
BEGIN
    INSERT INTO bide_run (
        id, workspace_id, flow, key, input, parent_call_id, started_by_id, created_at, labels, priority, trace,
        source_id, origin, revision, key_seed
    )
    SELECT new.id, name, new.flow, new.key, p_input, new.parent_call_id, new.started_by_id, new.created_at,
           new.labels, new.priority, new.trace, new.source_id, new.origin, new.revision, new.key_seed
    FROM bide_workspace WHERE name = new.workspace_id
    ON CONFLICT (workspace_id, key) WHERE key IS NOT NULL DO NOTHING;
    IF FOUND THEN
        PERFORM @arm(p_wake, new.id::text, new.workspace_id);
        RETURN QUERY SELECT new.id, new.flow::text;
    ELSE
        RETURN QUERY SELECT id, flow::text FROM bide_run WHERE workspace_id = new.workspace_id AND key = new.key;
    END IF;
END $$;

-- One row for each run, in order. They share one wake-up token.
CREATE OR REPLACE FUNCTION @start_runs(p_runs text[], p_inputs text[], p_wake json)
RETURNS TABLE (o_id uuid, o_flow text) LANGUAGE bounded AS $$
DECLARE
    new record;
BEGIN
    FOR new IN SELECT * FROM unnest(p_runs, p_inputs) AS given (run, input) LOOP
        RETURN QUERY SELECT * FROM @start_run(new.run::json, new.input, p_wake);
    END LOOP;
END $$;

-- The most urgent of a workspace's due runs, and whether another is due behind it. It is locked, unless a limit applies:
-- such runs must be admitted in order, so only the holder of their flow's lock locks one. That caller names p_admitting.
-- o_locked is p_locked, which it passes over, and the runs of that flow that another transaction has locked.
CREATE OR REPLACE FUNCTION @next_run_in(
    p_workspace text, p_limited jsonb, p_admitting text, p_locked uuid[], p_now timestamptz,
    OUT o_run uuid, OUT o_flow text, OUT o_limited boolean, OUT o_more boolean, OUT o_locked uuid[]
) LANGUAGE plpgsql SET enable_sort = off AS $$
DECLARE
    candidates CURSOR FOR
        SELECT key FROM bide_deadline WHERE kind = 'run.wake' AND workspace_id = p_workspace AND due_at <= p_now
        ORDER BY priority DESC, due_at;
BEGIN
    o_locked := p_locked;
    FOR candidate IN candidates LOOP
        o_more := o_run IS NOT NULL;
        EXIT WHEN o_more;
        -- One mistyped row must not stop every run.
        CONTINUE WHEN translate(candidate.key, '123456789abcdef', '000000000000000')
                      <> '00000000-0000-0000-0000-000000000000';
        CONTINUE WHEN candidate.key::uuid = ANY (p_locked);
        SELECT id, flow,
               p_limited ? flow
               OR EXISTS (SELECT FROM bide_slot WHERE run_id = r.id)
               OR EXISTS (SELECT FROM bide_workspace WHERE name = p_workspace AND concurrency IS NOT NULL)
               OR EXISTS (
                   SELECT FROM bide_flow_control
                   WHERE workspace_id = p_workspace AND flow = r.flow AND (paused OR concurrency IS NOT NULL)
               )
        INTO o_run, o_flow, o_limited FROM bide_run r WHERE id = candidate.key::uuid AND status = 'queued';
        CONTINUE WHEN NOT FOUND OR (o_limited AND o_flow IS DISTINCT FROM p_admitting);
        PERFORM FROM bide_run WHERE id = o_run AND status = 'queued' FOR NO KEY UPDATE SKIP LOCKED;
        IF NOT FOUND THEN
            o_locked := o_locked || o_run;
            o_run := NULL;
            o_flow := NULL;
        END IF;
    END LOOP;
END $$;

-- The next run of the first workspace after p_after that has one due, and is not barred.
CREATE OR REPLACE FUNCTION @next_run(
    p_after text, p_barred text[], p_limited jsonb, p_locked uuid[], p_now timestamptz,
    OUT o_run uuid, OUT o_workspace text, OUT o_flow text, OUT o_limited boolean, OUT o_more boolean
) LANGUAGE plpgsql SET enable_sort = off AS $$
DECLARE
    workspace text := p_after;
    wrapped boolean := false;
BEGIN
    LOOP
        SELECT workspace_id INTO workspace FROM bide_deadline
        WHERE kind = 'run.wake' AND workspace_id > workspace AND due_at <= p_now ORDER BY workspace_id LIMIT 1;
        EXIT WHEN wrapped AND coalesce(workspace > p_after, true);
        IF workspace IS NULL THEN
            workspace := '';
            wrapped := true;
        ELSIF o_run IS NOT NULL THEN
            o_more := true;
        ELSIF workspace <> ALL (p_barred) THEN
            SELECT next.o_run, workspace, next.o_flow, next.o_limited, next.o_more
            INTO o_run, o_workspace, o_flow, o_limited, o_more
            FROM @next_run_in(workspace, p_limited, NULL, p_locked, p_now) next;
        END IF;
        EXIT WHEN o_more;
    END LOOP;
END $$;

-- Leases p_run, which has been admitted. Without one it takes the next, unless a limit applies
-- to that one: then o_input is null, and the caller must admit it first.
CREATE OR REPLACE FUNCTION @claim_run(
    p_run uuid, p_after text, p_barred text[], p_limited jsonb, p_locked uuid[], p_lease uuid, p_now timestamptz,
    p_expires timestamptz, p_worker text, p_code text, p_policy text, p_expiry json
) RETURNS TABLE (
    o_run uuid, o_workspace text, o_flow text, o_input text, o_parent_call uuid, o_revision int, o_attempts int,
    o_trace text, o_key_seed uuid, o_suspect boolean, o_more boolean
) LANGUAGE bounded AS $$
DECLARE
    due timestamptz;
    limited boolean;
BEGIN
    IF p_run IS NULL THEN
        SELECT * INTO o_run, o_workspace, o_flow, limited, o_more
        FROM @next_run(p_after, p_barred, p_limited, p_locked, p_now)
        WHERE NOT EXISTS (SELECT FROM bide_pause WHERE queue = 'runs');
    ELSE
        SELECT id, workspace_id, flow INTO o_run, o_workspace, o_flow FROM bide_run WHERE id = p_run;
    END IF;
    IF o_run IS NULL THEN
        RETURN;
    ELSIF limited THEN
        RETURN NEXT;
        RETURN;
    END IF;
    UPDATE bide_run
    SET status = 'running', attempts = attempts + 1, attempt_id = p_lease, claim_expires_at = p_expires,
        claimed_at = p_now, heartbeat_at = p_now, worker = p_worker, code_version = p_code,
        policy_version = p_policy
    WHERE id = o_run
    RETURNING input, parent_call_id, revision, attempts, trace, key_seed, crashes > 0
    INTO o_input, o_parent_call, o_revision, o_attempts, o_trace, o_key_seed, o_suspect;
    -- The subquery keeps the planner off the index of all wake-ups, which looks cheap while it is empty.
    DELETE FROM bide_deadline WHERE kind = (SELECT 'run.wake') AND key = o_run::text RETURNING due_at INTO due;
    PERFORM @arm(p_expiry, o_run::text, o_workspace), @count_fire('runs', p_now - due);
    RETURN NEXT;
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

-- Records a call that is new, or due another attempt. 'changed' means that it is neither.
CREATE OR REPLACE FUNCTION @save_call(p_run uuid, p_lease uuid, p_call json, p_result text, p_due json)
RETURNS text LANGUAGE bounded AS $$
DECLARE
    workspace text;
    call_id uuid;
BEGIN
    SELECT workspace_id INTO workspace FROM bide_run WHERE id = p_run AND attempt_id = p_lease FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN 'lost';
    END IF;
    INSERT INTO bide_call AS old (
        id, run_id, workspace_id, branch, name, count, kind, digest, state, result, error, attempts,
        stop_reason, summary, correlation, due_at, created_at, settled_at, races, checksums, code, read_outside, shown,
        inline, cancelled
    )
    SELECT c.id, p_run, workspace, c.branch, c.name, c.count, c.kind, c.digest, c.state, p_result, c.error,
           c.attempts, c.stop_reason, c.summary, c.correlation, c.due_at, c.created_at, c.settled_at,
           c.races, c.checksums, c.code, c.read_outside, c.shown, c.inline, c.cancelled
    FROM json_populate_record(NULL::bide_call, p_call) c
    ON CONFLICT (run_id, branch, name, count) DO UPDATE
    SET state = excluded.state, result = excluded.result, error = excluded.error, attempts = excluded.attempts,
        stop_reason = excluded.stop_reason, due_at = excluded.due_at, settled_at = excluded.settled_at, inline = false
    WHERE old.state = 'ready' AND old.attempts < excluded.attempts
    RETURNING id INTO call_id;
    IF NOT FOUND THEN
        RETURN 'changed';
    END IF;
    IF p_due IS NOT NULL THEN
        PERFORM @arm(p_due, call_id::text, workspace);
    END IF;
    RETURN 'saved';
END $$;

-- The one way out of 'running'. Given a revision it is a compare-and-set, and 'changed' is a miss.
CREATE OR REPLACE FUNCTION @release_run(
    p_run uuid, p_lease uuid, p_revision int, p_status text, p_closure text, p_result text,
    p_at timestamptz, p_now timestamptz, p_next json, p_wake json, OUT o_written text, OUT o_armed text
) LANGUAGE bounded AS $$
DECLARE
    held record;
    ended timestamptz;
BEGIN
    SELECT workspace_id, revision, claimed_at, worker, code_version, policy_version INTO held
    FROM bide_run WHERE id = p_run AND attempt_id = p_lease FOR NO KEY UPDATE;
    o_written := CASE WHEN NOT FOUND THEN 'lost' WHEN held.revision <> p_revision THEN 'changed' ELSE 'saved' END;
    IF o_written <> 'saved' THEN
        RETURN;
    END IF;
    ended := greatest(p_at, held.claimed_at);
    UPDATE bide_run
    SET status = p_status, result = p_result, attempt_id = NULL, claim_expires_at = NULL,
        crashes = 0, misfit_since = NULL, stop_reason = '',
        parked_number = CASE WHEN p_revision IS NULL THEN parked_number ELSE nextval('bide_number') END,
        finished_at = CASE WHEN p_status IN ('succeeded', 'failed', 'cancelled') THEN ended END,
        compute_ms = compute_ms + 1000 * extract(epoch FROM ended - held.claimed_at)
    WHERE id = p_run;
    INSERT INTO bide_segment (id, run_id, started_at, ended_at, closure, worker, code_version, policy_version)
    VALUES (p_lease, p_run, held.claimed_at, ended, p_closure, held.worker, held.code_version, held.policy_version);
    PERFORM @count('bide_segments', p_closure, 1);
    DELETE FROM bide_deadline WHERE kind = 'run.lease' AND key = p_run::text;
    IF p_next IS NOT NULL THEN
        PERFORM @arm(p_next, p_run::text, held.workspace_id);
    END IF;
    o_armed := @free_slots(p_run, p_status IN ('succeeded', 'failed', 'cancelled'), p_now, p_wake);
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
