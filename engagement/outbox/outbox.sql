-- The two things that a backlog repeats for every message, as one round trip each. See queries.py.
-- Both are fast paths: whatever is out of the ordinary they decline, and dispatch.py does it.
-- Bitmap scans are off so that a plan made for a short queue does not sort a backlog.

CREATE OR REPLACE FUNCTION @outbox_lock_queue(p_server text) RETURNS void LANGUAGE sql AS $$
    SELECT pg_advisory_xact_lock(hashtextextended('bide line ' || p_server, 0));
$$;

-- The recipients of a server's sends in flight, but for one message.
CREATE OR REPLACE FUNCTION @outbox_in_flight(p_server text, p_except uuid) RETURNS text[] LANGUAGE bounded AS $$
BEGIN
    RETURN ARRAY(
        SELECT address_hash FROM engagement_outbox WHERE server = p_server AND state = 'sending' AND id <> p_except
    );
END $$;

-- How many sends a server may have in flight. The URLs of one webhook host may be unrelated receivers, so it
-- may also have what other hosts leave of the burst. Two hosts that ask at once may both be given that.
CREATE OR REPLACE FUNCTION @outbox_server_limit(p_server text, p_per_server int, p_burst int) RETURNS int
LANGUAGE bounded SET enable_bitmapscan = off AS $$
BEGIN
    IF p_burst <= p_per_server OR NOT starts_with(p_server, 'webhook ') THEN
        RETURN p_per_server;
    END IF;
    RETURN greatest(p_per_server, p_burst - (
        SELECT count(*) FROM engagement_outbox
        WHERE state = 'sending' AND server <> p_server AND starts_with(server, 'webhook ')
    ));
END $$;

-- Locks the queue, and returns its server's limit.
CREATE OR REPLACE FUNCTION @outbox_enter_queue(p_server text, p_per_server int, p_burst int) RETURNS int
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @outbox_lock_queue(p_server);
    RETURN @outbox_server_limit(p_server, p_per_server, p_burst);
END $$;

CREATE OR REPLACE FUNCTION @outbox_is_stale(p_id uuid, p_token uuid) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    RETURN NOT EXISTS (SELECT FROM bide_deadline WHERE kind = 'outbox.send' AND key = p_id::text AND token = p_token);
END $$;

-- True if the deadline needs no handler: it is stale, or its message has no room and now waits in the queue.
CREATE OR REPLACE FUNCTION @outbox_wait_in_queue(
    p_id uuid, p_token uuid, p_now timestamptz, p_per_server int, p_burst int, p_per_recipient int
) RETURNS boolean LANGUAGE bounded SET enable_bitmapscan = off AS $$
DECLARE
    m record;
    flying text[];
    is_full boolean;
BEGIN
    IF @outbox_is_stale(p_id, p_token) THEN
        RETURN true;
    END IF;
    SELECT server, address_hash, due_at INTO m FROM engagement_outbox WHERE id = p_id AND state = 'scheduled';
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM @outbox_lock_queue(m.server);
    IF @outbox_is_stale(p_id, p_token) THEN  -- whoever had the lock may have queued it
        RETURN true;
    END IF;
    flying := @outbox_in_flight(m.server, p_id);
    is_full := cardinality(flying) >= @outbox_server_limit(m.server, p_per_server, p_burst);
    IF NOT is_full AND cardinality(array_positions(flying, m.address_hash::text)) < p_per_recipient THEN
        RETURN false;
    END IF;
    -- Those behind it would find the same, so they are spared the trip through Redis. A rearm enqueues
    -- faster than workers take, so a short reach would always find that it had been there first.
    DELETE FROM bide_deadline WHERE id = ANY (ARRAY(
        SELECT own.id FROM unnest(p_id || ARRAY(
            SELECT behind.id FROM (
                SELECT id, address_hash FROM engagement_outbox
                WHERE server = m.server AND state = 'scheduled' AND due_at BETWEEN m.due_at AND p_now
                ORDER BY due_at LIMIT CASE WHEN is_full THEN 20000 ELSE 1000 END
            ) behind WHERE is_full OR behind.address_hash = m.address_hash
        )) message
        CROSS JOIN LATERAL (  -- one probe each: given a list of keys, the planner compares it with every row
            SELECT id, due_at FROM bide_deadline WHERE kind = 'outbox.send' AND key = message::text
            FOR UPDATE SKIP LOCKED
        ) own WHERE own.due_at <= p_now
    ));
    RETURN true;
END $$;

-- Saves that a message was sent, and claims the next of its queue. With no row, nothing has changed.
-- It does not ask whether there is a reason not to send that one: the caller does.
CREATE OR REPLACE FUNCTION @outbox_settle_and_claim_next(
    p_id uuid, p_attempt uuid, p_receipt jsonb, p_labels text, p_now timestamptz,
    p_next_attempt uuid, p_expires timestamptz, p_expiry json, p_per_server int, p_burst int, p_per_recipient int
) RETURNS TABLE (o_message text, o_room boolean)
LANGUAGE bounded SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    own_server text;
    flying text[];
    server_limit int;
    following record;
BEGIN
    SELECT server INTO own_server FROM engagement_outbox WHERE id = p_id AND attempt_id = p_attempt FOR NO KEY UPDATE;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    flying := @outbox_in_flight(own_server, p_id);
    server_limit := @outbox_server_limit(own_server, p_per_server, p_burst);
    IF cardinality(flying) >= server_limit THEN  -- other hosts now need the burst
        RETURN;
    END IF;
    SELECT id, workspace_id, address_hash INTO following FROM engagement_outbox
    WHERE server = own_server AND state = 'scheduled' AND due_at <= p_now
      AND cardinality(array_positions(flying, address_hash::text)) < p_per_recipient
    ORDER BY due_at LIMIT 1 FOR NO KEY UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN;
    END IF;

    UPDATE engagement_outbox
    SET state = 'sent', receipt = p_receipt, ended_at = p_now, attempt_id = NULL, claim_expires_at = NULL
    WHERE id = p_id;
    UPDATE engagement_sends SET status = 'sent', ended_at = p_now WHERE id = p_id;
    UPDATE engagement_outbox
    SET state = 'sending', attempts = attempts + 1, attempt_id = p_next_attempt, heartbeat_at = p_now,
        claim_expires_at = p_expires
    WHERE id = following.id RETURNING to_json(engagement_outbox) INTO o_message;
    DELETE FROM bide_deadline WHERE kind = 'outbox.claim' AND key = p_id::text;
    DELETE FROM bide_deadline WHERE kind = 'outbox.send' AND key = following.id::text;
    PERFORM @arm(p_expiry, following.id::text, following.workspace_id), @count('bide_outbox_ended', p_labels, 1);

    flying := flying || following.address_hash::text;
    o_room := false;
    IF cardinality(flying) < server_limit THEN
        o_room := EXISTS (
            SELECT FROM (
                SELECT address_hash FROM engagement_outbox
                WHERE server = own_server AND state = 'scheduled' AND due_at <= p_now ORDER BY due_at LIMIT 100
            ) ahead WHERE cardinality(array_positions(flying, ahead.address_hash::text)) < p_per_recipient
        ) AND NOT EXISTS (SELECT FROM bide_deadline WHERE kind = 'outbox.line' AND key = own_server AND due_at <= p_now);
    END IF;
    RETURN NEXT;
END $$;
