-- Marks a transfer whose claim lapsed as unknown, in the plain case. An outage makes claims lapse by the
-- thousand, and the handler in delivery.py takes 12 to 19 s for that many. Any other case returns false,
-- having changed nothing, and is left to that handler. A test checks that both save the same rows.
-- `p_stages` gives, for each sending phase, its unknown phase, the reason and the resolutions.
CREATE OR REPLACE FUNCTION @lapse_transfer(
    p_id uuid, p_token uuid, p_now timestamptz, p_action uuid, p_stages json
) RETURNS boolean LANGUAGE bounded AS $$
DECLARE
    late interval := @lateness('transfer.claim', p_id::text, p_token, p_now);
    p bide_publication;
    t bide_transfer;
    stage json;
BEGIN
    IF late IS NULL THEN
        RETURN false;
    END IF;
    PERFORM FROM bide_run WHERE id = (SELECT run_id FROM bide_publication WHERE id = p_id) FOR NO KEY UPDATE;
    SELECT * INTO p FROM bide_publication WHERE id = p_id FOR NO KEY UPDATE;
    SELECT * INTO t FROM bide_transfer WHERE publication_id = p_id FOR NO KEY UPDATE;
    stage := p_stages -> t.phase::text;
    IF (
        stage IS NOT NULL AND t.claim_expires_at <= p_now
        AND (t.workspace_id, t.recipient_id, t.digest) = (p.workspace_id, p.recipient_id, p.digest)
        AND (t.phase <> 'consent_sending' OR t.answer = '')
    ) IS NOT TRUE THEN
        RETURN false;
    END IF;
    UPDATE bide_transfer
    SET phase = stage ->> 'unknown', stop_reason = stage ->> 'reason', version = version + 1,
        attempt_id = NULL, claim_expires_at = NULL
    WHERE publication_id = p_id;
    UPDATE bide_publication SET state = 'delivery_unknown', reason = stage ->> 'reason' WHERE id = p_id;
    INSERT INTO bide_recovery_action (
        id, workspace_id, kind, subject, run_id, reason, resolutions, state, version, resolution, resolved_by,
        note, created_at
    ) VALUES (
        p_action, p.workspace_id, 'unknown_transfer', p_id::text, p.run_id,
        '“' || p.name || '” for ' || p.recipient_name || ': ' || (stage ->> 'reason'),
        (stage -> 'resolutions')::jsonb, 'open', 1, '', '', '', p_now
    ) ON CONFLICT DO NOTHING;
    DELETE FROM bide_deadline WHERE kind = 'transfer.claim' AND key = p_id::text AND token = p_token;
    PERFORM @count('bide_transfer_stops', stage ->> 'unknown', 1);
    PERFORM @count_fire('timers', late);
    RETURN true;
END $$;
