-- See shared_writes.py for the caller.

-- What several threads of a worker have to write, in one commit. Any part may be null. It claims p_wanted runs, and
-- one more for each lease of p_followed that it has released.
CREATE OR REPLACE FUNCTION @commit_group(
    p_calls json, p_effects json, p_outcomes json, p_releases json, p_claim json, p_wanted int, p_followed uuid[]
) RETURNS json LANGUAGE batched AS $$
DECLARE
    calls uuid[];
    leases uuid[];
    lease uuid;
    claimed json;
BEGIN
    IF p_calls IS NOT NULL THEN
        calls := @save_calls(p_calls);
    END IF;
    IF p_effects IS NOT NULL THEN
        calls := calls || @claim_effects(p_effects);
    END IF;
    IF p_outcomes IS NOT NULL THEN
        calls := calls || @settle_effects(p_outcomes);
    END IF;
    IF p_releases IS NOT NULL THEN
        leases := @release_runs(p_releases, false);
    END IF;
    FOREACH lease IN ARRAY p_followed LOOP
        p_wanted := p_wanted + (lease = ANY (leases) IS TRUE)::int;
    END LOOP;
    IF p_wanted > 0 THEN
        claimed := @claim_runs(p_claim, p_wanted);
    END IF;
    RETURN json_build_array(calls || leases, claimed);
END $$;
