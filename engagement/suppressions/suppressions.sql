-- Whether any of the addresses has a row. Every mail asks this, and the ORM would slow sending by a third.
CREATE OR REPLACE FUNCTION @has_suppression(p_workspace text, p_hashes text[]) RETURNS boolean
LANGUAGE bounded AS $$
BEGIN
    RETURN EXISTS (
        SELECT FROM engagement_suppressions WHERE address_hash = ANY (p_hashes) AND workspace_id = p_workspace
    );
END $$;
