"""The inbox and the API's list, with 1,000 open tasks and then with 100,000.

Requests go through Django's test client, so a time is Bide's own work and PostgreSQL's. The tasks are
copies, made in SQL, of one real task with its run and its wait. A fifth are for a busy group, and the
rest are spread over 251 small ones. Each page is read by a member of each kind of group and by a
superuser. One task in 20 is overdue. Each figure is the median of 15 requests after 8 to warm up.

    python -m tests.benchmarks.bench_tasks [TASKS]
"""

import statistics
import sys
import time

from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext

from tests.benchmarks.rig import report, rig

FEW = 1000
PAGES = [
    *(f"/inbox/?{query}" for query in ("show=todo", "show=mine", "show=done", "sort=due", "sort=priority")),
    *(f"/api/v1/human-tasks?filter={name}" for name in ("open", "mine", "overdue")),
]


def copy(row, first, last, **changes):
    """Each copy's id is its number, so a task, its run and its wait find each other."""
    columns = [field.column for field in row._meta.concrete_fields if not field.generated]
    own = "lpad(to_hex(n), 32, '0')::uuid"
    changes = {"id": own, "run_id": own, "wait_id": own, **changes}
    values = ", ".join(changes.get(column, f'"{column}"') for column in columns)
    names, table = ", ".join(f'"{column}"' for column in columns), row._meta.db_table
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({names}) SELECT {values} "
            f"FROM {table}, generate_series(%s, %s) n WHERE id = %s",
            [first, last, row.id],
        )
        cursor.execute(f"VACUUM ANALYZE {table}")


def grow(task, first, last):
    copy(task.run, first, last)
    copy(task.wait, first, last)
    # The small group has a full page at either size, so that both sizes draw as many rows.
    small = f"mod(n, CASE WHEN n <= {FEW} THEN 10 ELSE 251 END)::text"
    group = f"CASE WHEN mod(n, 5) = 0 THEN 'busy' ELSE {small} END"
    copy(
        task,
        first,
        last,
        title="'Pay invoice ' || n",
        to=f"ARRAY['group:' || {group}]",
        priority="1 + mod(n / 7, 4)",
        due_at="now() + (mod(n * 37, 1000) - 50) * interval '1 hour'",
    )


def measure(client, path):
    times = []
    for _ in range(23):
        connection.queries_log.clear()  # once full, it would count none
        with CaptureQueriesContext(connection) as queries:
            start = time.perf_counter()
            assert client.get(path).status_code == 200
            times.append((time.perf_counter() - start) * 1000)
    return statistics.median(times[8:]), len(queries)


def main(many=100_000):
    with rig():
        from humantasks.tasks.standalone import TaskIn, create_task
        from recovery.auth.access import caller_in
        from tests.support.api import person

        people = [
            person("busy", groups=["busy"]),
            person("small", groups=["7"]),
            person("root", superuser=True),
        ]
        clients = {user.username: Client(headers={"Host": "127.0.0.1"}) for user in people}
        for user in people:
            clients[user.username].force_login(user)
        task, _ = create_task(caller_in("default", people[0]), TaskIn(title="Pay?", to="group:busy"))
        sizes = []
        for first, last in [(1, FEW), (FEW + 1, many)]:
            grow(task, first, last)
            sizes.append(
                {(path, name): measure(client, path) for path in PAGES for name, client in clients.items()}
            )
        few, large = sizes
        for path in PAGES:
            worst = max(((path, name) for name in clients), key=lambda key: large[key][0] / few[key][0])
            before, after = few[worst][0], large[worst][0]
            report(
                f"{path}, worst reader ({worst[1]})",
                f"{before:.1f} ms to {after:.1f} ms",
                "at most twice",
                after <= 2 * before,
            )
        grown = sum(large[key][1] > few[key][1] for key in few)
        report(f"Pages whose number of queries grows at {many:,}", str(grown), "0", not grown)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
