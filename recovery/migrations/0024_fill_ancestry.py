"""Gives the runs that exist their ancestry, in short transactions, so that workers can go on."""

from typing import Any
from uuid import UUID

from django.db import migrations

BATCH = """
SELECT id FROM bide_run WHERE id > %s AND (parent_call_id IS NOT NULL OR source_id IS NOT NULL)
ORDER BY id LIMIT 1000
"""
# A run that starts over hands its parent on, so the first of a chain learns it from the last.
FILL = """
WITH links (heir, earlier) AS (
    SELECT run.id, call.run_id FROM bide_run run JOIN bide_call call ON call.id = run.parent_call_id
    WHERE run.id = ANY (%(ids)s)
    UNION ALL SELECT id, source_id FROM bide_run WHERE id = ANY (%(ids)s)
    UNION ALL SELECT source_id, id FROM bide_run WHERE id = ANY (%(ids)s) AND origin = 'continuation'
), found AS (
    SELECT heir, array_agg(DISTINCT name) AS names
    FROM links JOIN bide_run run ON run.id = earlier, unnest(run.ancestry || run.flow::text) name GROUP BY heir
)
UPDATE bide_run SET ancestry = ARRAY(SELECT DISTINCT name FROM unnest(ancestry || names) name WHERE name <> flow)
FROM found WHERE id = heir AND NOT names <@ (ancestry || flow::text)
"""


def fill(apps: Any, editor: Any) -> None:
    """Each pass reaches at least one generation further."""
    with editor.connection.cursor() as cursor:
        changed = 1
        while changed:
            changed, last = 0, UUID(int=0)
            while ids := [id for (id,) in cursor.execute(BATCH, [last]).fetchall()]:
                changed += cursor.execute(FILL, {"ids": ids}).rowcount
                last = ids[-1]


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("recovery", "0023_hidden_flows")]

    operations = [migrations.RunPython(fill, migrations.RunPython.noop)]
