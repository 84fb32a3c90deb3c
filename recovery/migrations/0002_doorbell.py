"""The doorbell: any write to the deadline table wakes the watches, plain SQL included.

NOTIFY serialises commits, so a session that has rung stays quiet for 5 s, during which the watches stay
awake. A quiet writer holds a shared advisory lock, and no watch sleeps until it can win that lock itself.
"""

from django.db import migrations

CREATE = """
CREATE FUNCTION bide_doorbell() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    -- The lock comes before the clock: a watch may have gone to sleep between the two.
    locked boolean := pg_try_advisory_xact_lock_shared(1651074149);
    moment float8 := extract(epoch FROM clock_timestamp());
BEGIN
    IF NOT locked OR moment >= coalesce(nullif(current_setting('bide.quiet_until', true), '')::float8, 0) THEN
        PERFORM set_config('bide.quiet_until', (moment + 5)::text, false), pg_notify('bide_deadlines', '');
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER bide_doorbell AFTER INSERT OR UPDATE ON bide_deadline
FOR EACH STATEMENT EXECUTE FUNCTION bide_doorbell();

-- Plain SQL that moves only due_at still gets a fresh token, and the watch's attention.
CREATE FUNCTION bide_deadline_moved() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.token := gen_random_uuid();
    NEW.look_at := NEW.due_at - interval '5 seconds';
    RETURN NEW;
END $$;

CREATE TRIGGER bide_deadline_moved BEFORE UPDATE OF due_at ON bide_deadline
FOR EACH ROW WHEN (NEW.due_at <> OLD.due_at AND NEW.token = OLD.token) EXECUTE FUNCTION bide_deadline_moved();

-- Nearly every row is soon deleted, so vacuum by count rather than by share of a table of parked runs.
ALTER TABLE bide_deadline SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);
"""


class Migration(migrations.Migration):
    dependencies = [("recovery", "0001_initial")]
    operations = [
        migrations.RunSQL([CREATE], "DROP FUNCTION bide_doorbell, bide_deadline_moved CASCADE"),
    ]
