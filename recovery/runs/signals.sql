-- Accepting a signal. See signals.py for the callers.

-- Accepting a signal and opening its wait both take this lock, so neither can miss the other.
CREATE OR REPLACE FUNCTION @lock_correlation(p_workspace text, p_correlation text) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended(p_workspace || ' ' || p_correlation, 0));
END $$;

-- The SET clause gives the caller its own lock timeout back afterwards.
CREATE OR REPLACE FUNCTION @lock_correlation_within(p_workspace text, p_correlation text, p_timeout text)
RETURNS void LANGUAGE plpgsql SET lock_timeout = 0 AS $$
BEGIN
    PERFORM set_config('lock_timeout', p_timeout, true);
    PERFORM @lock_correlation(p_workspace, p_correlation);
END $$;

-- Gives the oldest receipt to the oldest wait, under the lock on their correlation.
-- o_consumed is that receipt, and o_woken the run, if it was parked.
-- If the wait has just ended, the next is another run's, and no transition locks two: then o_deferred is the
-- receipt, for which the deadline p_offer was armed.
CREATE OR REPLACE FUNCTION @offer_signal(
    p_workspace text, p_correlation text, p_now timestamptz, p_wake json, p_offer json,
    OUT o_consumed uuid, OUT o_woken uuid, OUT o_deferred uuid
) LANGUAGE bounded AS $$
DECLARE
    listener uuid;
    receipt record;
BEGIN
    SELECT id INTO listener FROM bide_call
    WHERE workspace_id = p_workspace AND correlation = p_correlation AND state = 'waiting'
      AND coalesce(due_at > p_now, true)
    ORDER BY number NULLS FIRST, id LIMIT 1;
    SELECT id, payload INTO receipt FROM bide_receipt
    WHERE workspace_id = p_workspace AND correlation = p_correlation AND state = 'accepted' AND listener IS NOT NULL
    ORDER BY number NULLS FIRST, id LIMIT 1;
    IF NOT FOUND THEN
        RETURN;
    END IF;
    SELECT CASE WHEN settled.o_woken THEN settled.o_run END INTO o_woken
    FROM @settle_wait(listener, 'succeeded', receipt.payload, NULL, p_now, p_wake) settled;
    IF FOUND THEN
        UPDATE bide_receipt SET state = 'consumed', wait_id = listener, consumed_at = p_now WHERE id = receipt.id;
        o_consumed := receipt.id;
    ELSE
        PERFORM @arm(p_offer, receipt.id::text, p_workspace);
        o_deferred := receipt.id;
    END IF;
END $$;

-- Saves a receipt and offers it. Returns the earlier one if the key was used, and nulls for no such workspace.
CREATE OR REPLACE FUNCTION @accept_signal(
    p_receipt json, p_payload text, p_now timestamptz, p_wake json, p_offer json,
    OUT o_id uuid, OUT o_state text, OUT o_digest text, OUT o_woken uuid, OUT o_deferred uuid
) LANGUAGE bounded AS $$
DECLARE
    new bide_receipt := json_populate_record(NULL::bide_receipt, p_receipt);
    consumed uuid;
BEGIN
    PERFORM @lock_correlation(new.workspace_id, new.correlation);
    INSERT INTO bide_receipt (
        id, workspace_id, correlation, idempotency_key, payload, digest, state, sender, accepted_at
    )
    SELECT new.id, name, new.correlation, new.idempotency_key, p_payload, new.digest, 'accepted', new.sender, p_now
    FROM bide_workspace WHERE name = new.workspace_id
    ON CONFLICT (workspace_id, correlation, idempotency_key) DO NOTHING;
    IF FOUND THEN
        SELECT * INTO consumed, o_woken, o_deferred
        FROM @offer_signal(new.workspace_id, new.correlation, p_now, p_wake, p_offer);
        SELECT new.id, CASE WHEN consumed = new.id THEN 'consumed' ELSE 'accepted' END, new.digest
        INTO o_id, o_state, o_digest;
        PERFORM @count('bide_signals', CASE WHEN consumed = new.id THEN 'delivered' ELSE 'buffered' END, 1);
    ELSE
        SELECT id, state, digest INTO o_id, o_state, o_digest FROM bide_receipt
        WHERE (workspace_id, correlation, idempotency_key) = (new.workspace_id, new.correlation, new.idempotency_key);
        PERFORM @count('bide_signals', 'duplicate', 1) WHERE o_digest = new.digest;
    END IF;
END $$;
