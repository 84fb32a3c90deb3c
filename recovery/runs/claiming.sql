-- Choosing and leasing the runs that are due. See claiming.py for the callers.

-- Locks the most urgent of a workspace's due runs, p_wanted at most, and counts those due behind them, up to 8.
-- It stops at a run to which a limit applies, o_limited, and does not lock it: such runs must be admitted in order,
-- so only the holder of their flow's lock locks one. That caller names p_admitting. o_flow is that of the last run.
-- o_locked is p_locked, which it passes over, and the runs that another transaction has locked.
CREATE OR REPLACE FUNCTION @next_runs_in(
    p_workspace text, p_wanted int, p_limited jsonb, p_admitting text, p_locked uuid[], p_now timestamptz,
    OUT o_runs uuid[], OUT o_limited uuid, OUT o_flow text, OUT o_behind int, OUT o_locked uuid[]
) LANGUAGE plpgsql AS $$
DECLARE
    candidates CURSOR FOR
        SELECT key FROM bide_deadline WHERE kind = 'run.wake' AND workspace_id = p_workspace AND due_at <= p_now
        ORDER BY priority DESC, due_at;
    is_capped boolean;
    controlled text[];
    run uuid;
    found_flow text;
BEGIN
    SELECT concurrency IS NOT NULL, ARRAY(
        SELECT flow FROM bide_flow_control WHERE workspace_id = p_workspace AND (paused OR concurrency IS NOT NULL)
    ) INTO is_capped, controlled FROM bide_workspace WHERE name = p_workspace;
    o_runs := '{}';
    o_behind := 0;
    o_locked := p_locked;
    FOR candidate IN candidates LOOP
        IF cardinality(o_runs) = p_wanted OR o_limited IS NOT NULL THEN
            o_behind := o_behind + 1;
            EXIT WHEN o_behind = 8;
            CONTINUE;
        END IF;
        -- One mistyped row must not stop every run.
        CONTINUE WHEN translate(candidate.key, '123456789abcdef', '000000000000000')
                      <> '00000000-0000-0000-0000-000000000000';
        run := candidate.key;
        CONTINUE WHEN run = ANY (p_locked);
        SELECT flow INTO found_flow FROM bide_run r
        WHERE id = run AND status = 'queued' AND (
            flow = p_admitting
            OR (is_capped OR p_limited ? flow OR flow = ANY (controlled)) IS NOT TRUE
               AND (SELECT true FROM bide_slot WHERE run_id = run LIMIT 1) IS NULL
        ) FOR NO KEY UPDATE SKIP LOCKED;
        IF FOUND THEN
            o_runs := o_runs || run;
            o_flow := found_flow;
            CONTINUE;
        END IF;
        SELECT flow INTO found_flow FROM bide_run WHERE id = run AND status = 'queued';
        CONTINUE WHEN NOT FOUND;
        IF found_flow IS DISTINCT FROM p_admitting AND (
            is_capped OR p_limited ? found_flow OR found_flow = ANY (controlled)
            OR EXISTS (SELECT FROM bide_slot WHERE run_id = run)
        ) THEN
            o_limited := run;
            o_flow := found_flow;
        ELSE
            o_locked := o_locked || run;
        END IF;
    END LOOP;
END $$;

-- The workspaces that have a run due and are not barred, p_most at most, in turn from the first after p_after.
CREATE OR REPLACE FUNCTION @due_workspaces(p_after text, p_barred text[], p_most int, p_now timestamptz)
RETURNS text[] LANGUAGE plpgsql AS $$
DECLARE
    workspace text := p_after;
    wrapped boolean := false;
    due text[] := '{}';
BEGIN
    WHILE cardinality(due) < p_most LOOP
        SELECT workspace_id INTO workspace FROM bide_deadline
        WHERE kind = 'run.wake' AND workspace_id > workspace AND due_at <= p_now ORDER BY workspace_id LIMIT 1;
        EXIT WHEN wrapped AND coalesce(workspace > p_after, true);
        IF workspace IS NULL THEN
            workspace := '';
            wrapped := true;
        ELSIF workspace <> ALL (p_barred) THEN
            due := due || workspace;
        END IF;
        EXIT WHEN wrapped AND workspace = p_after;
    END LOOP;
    RETURN due;
END $$;

-- The rows of @history as JSON, or null if they are many or large. A warm run has more calls than this.
CREATE OR REPLACE FUNCTION @short_history(p_run uuid) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg(rows) FROM @history(p_run, NULL, NULL, NULL, 32768, 0) rows
        WHERE (SELECT true FROM bide_call WHERE run_id = p_run OFFSET 19 LIMIT 1) IS NULL
        HAVING max(o_left_out) = 0 AND coalesce(sum(octet_length(o_error)), 0) <= 32768
    );
END $$;

-- Leases the next runs, p_wanted at most, and shares them among the workspaces that have any due.
-- Given an `admitted` run, it leases that instead. The result is a JSON object:
--   leased   the runs, each with its history if that is short. A suspect's child process loads its own.
--   limited  the run to which a limit applies, if one was next in its workspace. The caller must admit it first.
--   behind   about how many more are due, and last: the workspace whose turn came last
CREATE OR REPLACE FUNCTION @claim_runs(p_claim json, p_wanted int) RETURNS json
LANGUAGE batched SET enable_sort = off AS $$
DECLARE
    claim record;
    workspaces text[] := '{}';
    most int := 0;
    next record;
    runs uuid[] := '{}';
    wanted int;
    behind int := 0;
    limited json;
    leased json;
    last text;
BEGIN
    SELECT *, EXISTS (SELECT FROM bide_pause WHERE queue = 'runs') AS is_paused INTO claim
    FROM json_to_record(p_claim) AS given (
        admitted uuid, after text, barred text[], limited jsonb, locked uuid[], leases uuid[], now timestamptz,
        expires timestamptz, look_at timestamptz, token uuid, notice interval, worker text, code text, policy text
    );
    IF claim.admitted IS NOT NULL THEN
        runs := ARRAY[claim.admitted];
    END IF;
    -- A workspace whose due runs are all locked gives none. If that is so of all that were looked at, more are.
    WHILE runs = '{}' AND limited IS NULL AND NOT claim.is_paused AND cardinality(workspaces) = most LOOP
        most := 2 * greatest(most, p_wanted);
        workspaces := @due_workspaces(claim.after, claim.barred, most, claim.now);
        FOR place IN 1 .. cardinality(workspaces) LOOP
            wanted := p_wanted - cardinality(runs);
            IF wanted = 0 OR limited IS NOT NULL THEN
                behind := behind + 1;
                CONTINUE;
            END IF;
            last := workspaces[place];
            wanted := ceil(wanted::real / (cardinality(workspaces) - place + 1));
            next := @next_runs_in(last, wanted, claim.limited, NULL, claim.locked, claim.now);
            runs := runs || next.o_runs;
            behind := behind + next.o_behind;
            IF next.o_limited IS NOT NULL THEN
                limited := json_build_array(next.o_limited, last, next.o_flow);
            END IF;
        END LOOP;
    END LOOP;
    IF runs <> '{}' THEN
        WITH taken AS (
            UPDATE bide_run
            SET status = 'running', attempts = attempts + 1, attempt_id = claim.leases[array_position(runs, id)],
                claim_expires_at = claim.expires, claimed_at = claim.now, heartbeat_at = claim.now,
                worker = claim.worker, code_version = claim.code, policy_version = claim.policy
            WHERE id = ANY (runs)
            RETURNING id, attempt_id, workspace_id, flow, input, parent_call_id, revision, trace, key_seed,
                      crashes > 0 AS is_suspect, attempts = 1 AND revision = 0 AS is_first
        ), woken AS (
            -- One probe for each. The subquery keeps the planner off the index of all wake-ups, which looks cheap
            -- while it is empty.
            DELETE FROM bide_deadline WHERE id = ANY (ARRAY(
                SELECT (SELECT id FROM bide_deadline WHERE kind = (SELECT 'run.wake') AND key = run::text)
                FROM unnest(runs) run
            )) RETURNING due_at
        ), armed AS (
            INSERT INTO bide_deadline (kind, key, workspace_id, queue, due_at, look_at, token, notice)
            SELECT 'run.lease', id, workspace_id, 'timers', claim.expires, claim.look_at, claim.token, claim.notice
            FROM taken
            ON CONFLICT (kind, key) DO UPDATE
            SET due_at = excluded.due_at, look_at = excluded.look_at, token = excluded.token,
                notice = excluded.notice, failures = 0, last_error = ''
        )
        SELECT json_agg(json_build_array(
                   id, attempt_id, workspace_id, flow, input, parent_call_id, revision, trace, key_seed, is_suspect,
                   is_first, CASE WHEN NOT (is_first OR is_suspect) THEN @short_history(id) END
               )),
               (SELECT count(@count('bide_deadlines_fired', label, fired)) FROM (
                   SELECT 'runs ' || @lateness_label(claim.now - due_at), count(*) FROM woken GROUP BY 1
               ) AS counts (label, fired))
        INTO leased FROM taken;
    END IF;
    RETURN json_build_object('leased', leased, 'limited', limited, 'behind', behind, 'last', last);
END $$;
