"""Claims written as a person with psql would write them."""

WRITE_CLAIMS = """
WITH publications AS (
    INSERT INTO bide_publication (id, workspace_id, name, description, size, digest, recipient_id,
                                  recipient_name, sender_name, state, reason, created_at)
    SELECT gen_random_uuid(), (ARRAY['default', 'b', 'c'])[n %% 3 + 1], 'sql', '', 1, '', 0, 'ann', '',
           'streaming', '', now()
    FROM generate_series(1, %s) n RETURNING id, workspace_id
), transfers AS (
    INSERT INTO bide_transfer (publication_id, workspace_id, version, phase, recipient_id, digest, stored_as,
                               cancel_reason, consent_card_id, answer, answered_card_id, answer_digest,
                               upload_info, uploaded, file_card_id, attempt_id, claim_expires_at)
    SELECT id, workspace_id, 1, 'uploading', 0, '', '', '', '', '', '', '', '', 0, '', gen_random_uuid(),
           now() + %s * interval '1 second'
    FROM publications RETURNING publication_id, workspace_id, claim_expires_at
)
INSERT INTO bide_deadline (kind, key, workspace_id, due_at)
SELECT 'transfer.claim', publication_id, workspace_id, claim_expires_at FROM transfers RETURNING key, due_at
"""

# Time passes for every claim at once, so that no test waits 90 s or races a short claim.
END_CLAIMS = """
WITH ended AS (
    UPDATE bide_transfer SET claim_expires_at = now() WHERE attempt_id IS NOT NULL RETURNING publication_id
)
UPDATE bide_deadline SET due_at = now(), look_at = now()
WHERE kind = 'transfer.claim' AND key IN (SELECT publication_id::text FROM ended)
"""
