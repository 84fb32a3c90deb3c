"""Copies of one real run, made in SQL, since a million runs through workers would take hours."""

import psycopg

# Ids that sort by time, as Bide's do, and lie before those of any run that is started later.
_ID = "(lpad(to_hex(nextval('copies')), 12, '0') || right(gen_random_uuid()::text, -13))::uuid"


def _copy(connection, table, source, **changes):
    query = (
        "SELECT attname FROM pg_attribute WHERE attrelid = %s::regclass AND attnum > 0 AND NOT attisdropped"
    )
    columns = [name for (name,) in connection.execute(query, [table]) if changes.get(name) != "DEFAULT"]
    values = ", ".join(changes.get(name, f'model."{name}"') for name in columns)
    names = ", ".join(f'"{name}"' for name in columns)
    connection.execute(f"INSERT INTO {table} ({names}) SELECT {values} FROM {source}")


def copy_run(url, run_id, count):
    """With its calls, segments and deadlines."""
    with psycopg.connect(url) as connection:
        connection.execute("SET session_replication_role = replica")  # no check of foreign keys
        connection.execute("CREATE SEQUENCE IF NOT EXISTS copies")
        connection.execute(f"CREATE TEMP TABLE copy AS SELECT {_ID} AS id FROM generate_series(1, {count})")
        _copy(connection, "bide_run", f"copy, bide_run model WHERE model.id = '{run_id}'", id="copy.id")
        for table in ("bide_call", "bide_segment"):
            source = f"copy, {table} model WHERE model.run_id = '{run_id}' ORDER BY copy.id"
            _copy(connection, table, source, id=_ID, run_id="copy.id")
        source = f"""bide_deadline model JOIN bide_call own ON own.id::text = model.key,
                     copy JOIN bide_call call ON call.run_id = copy.id WHERE own.run_id = '{run_id}'"""
        _copy(connection, "bide_deadline", source, id="DEFAULT", key="call.id", token="gen_random_uuid()")


def settle(url):
    """What autovacuum and the checkpointer would long have done."""
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")
