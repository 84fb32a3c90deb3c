-- An effect's first attempt, in a worker's shared commit. See shared_effects.py for the callers.
-- Neither waits for a run's lock. Each passes over a run that is locked or no longer under its lease, and returns the
-- attempt ids of the rest.

-- Inserts the calls with their claims, and arms the claims' deadlines. It passes over a call that is on record.
CREATE OR REPLACE FUNCTION @claim_effects(p_effects json) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    attempts uuid[];
BEGIN
    WITH given AS (
        SELECT * FROM json_to_recordset(p_effects) AS given (
            id uuid, run uuid, lease uuid, attempt uuid, branch text, name text, count int, kind text, digest text,
            checksums jsonb, summary text, has_check boolean, now timestamptz, expires timestamptz, deadline json
        )
    ), claimed AS (
        INSERT INTO bide_call (
            id, run_id, workspace_id, branch, name, count, kind, digest, checksums, summary, has_check, races, state,
            attempts, attempt_id, claim_expires_at, heartbeat_at, created_at
        )
        SELECT id, run, workspace_id, branch, name, count, kind, digest, checksums, summary, has_check, '{}', 'running',
               1, attempt, expires, now, now
        FROM given, LATERAL (
            SELECT workspace_id FROM bide_run WHERE id = given.run AND attempt_id = given.lease
            FOR NO KEY UPDATE SKIP LOCKED
        ) held
        ON CONFLICT DO NOTHING
        RETURNING id, workspace_id, attempt_id
    ), armed AS (
        INSERT INTO bide_deadline (kind, key, workspace_id, queue, due_at, look_at, token, notice)
        SELECT plan.kind, claimed.id, workspace_id, queue, due_at, look_at, token, notice
        FROM claimed JOIN given ON given.attempt = claimed.attempt_id, json_to_record(deadline)
            AS plan (kind text, queue text, due_at timestamptz, look_at timestamptz, token uuid, notice interval)
    )
    SELECT array_agg(attempt_id) INTO attempts FROM claimed;
    RETURN attempts;
END $$;

-- Saves the results of attempts that have succeeded, and ends their claims. It passes over a claim that has lapsed.
CREATE OR REPLACE FUNCTION @settle_effects(p_outcomes json) RETURNS uuid[] LANGUAGE plpgsql AS $$
DECLARE
    attempts uuid[];
BEGIN
    WITH held AS (
        SELECT given.* FROM json_to_recordset(p_outcomes)
            AS given (id uuid, run uuid, lease uuid, attempt uuid, result text, inline boolean, now timestamptz),
        LATERAL (
            SELECT FROM bide_run WHERE id = given.run AND attempt_id = given.lease FOR NO KEY UPDATE SKIP LOCKED
        ) r
    ), settled AS (
        UPDATE bide_call c
        SET state = 'succeeded', result = held.result, inline = held.inline, settled_at = held.now,
            attempt_id = NULL, claim_expires_at = NULL
        -- Not a plain join, for which a plan made on an empty table would read every call.
        FROM held WHERE c.id = ANY (ARRAY(SELECT id FROM held)) AND (c.id = held.id AND c.attempt_id = held.attempt) IS TRUE
        RETURNING c.id, held.attempt
    ), disarmed AS (
        DELETE FROM bide_deadline WHERE id = ANY (ARRAY(
            SELECT (SELECT id FROM bide_deadline WHERE kind = 'effect.claim' AND key = settled.id::text) FROM settled
        ))
    )
    SELECT array_agg(attempt) INTO attempts FROM settled;
    RETURN attempts;
END $$;
