-- Counters rise in the transaction of what they count. See metrics.py.

CREATE OR REPLACE FUNCTION @count(p_name text, p_labels text, p_by bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO bide_count AS c (name, labels, backend, value) VALUES (p_name, p_labels, pg_backend_pid(), p_by)
    ON CONFLICT (name, labels, backend) DO UPDATE SET value = c.value + excluded.value;
END $$;

CREATE OR REPLACE FUNCTION @lateness_label(p_late interval) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN p_late < '25 ms' THEN 'under_25ms' WHEN p_late < '250 ms' THEN 'under_250ms'
                WHEN p_late < '5 s' THEN 'under_5s' WHEN p_late < '1 min' THEN 'under_1m' ELSE 'over_1m' END
$$;

CREATE OR REPLACE FUNCTION @count_fire(p_queue text, p_late interval) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM @count('bide_deadlines_fired', p_queue || ' ' || @lateness_label(p_late), 1);
END $$;

-- Folds the shares of closed connections into share 0, then reads the totals.
CREATE OR REPLACE FUNCTION @read_counts() RETURNS TABLE (o_name text, o_labels text, o_value bigint)
LANGUAGE bounded AS $$
BEGIN
    IF pg_try_advisory_xact_lock(hashtext('bide_count')) THEN
        WITH closed AS (
            DELETE FROM bide_count WHERE (name, labels, backend) IN (
                SELECT name, labels, backend FROM bide_count
                WHERE backend <> 0 AND backend NOT IN (SELECT pid FROM pg_stat_activity) FOR UPDATE SKIP LOCKED
            ) RETURNING name, labels, value
        )
        INSERT INTO bide_count AS c (name, labels, backend, value)
        SELECT name, labels, 0, sum(value) FROM closed GROUP BY name, labels
        ON CONFLICT (name, labels, backend) DO UPDATE SET value = c.value + excluded.value;
    END IF;
    RETURN QUERY SELECT name::text, labels::text, sum(value)::bigint FROM bide_count GROUP BY name, labels;
END $$;
