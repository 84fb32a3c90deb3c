"""The export of decisions from a real web process, with 10,000 tasks and then with 1,000,000.

The tasks are copies, made in SQL, of one answered task with its run, its wait and its vote. Memory is the
most that the web process held during a download. Then all runs but the oldest hundred are hidden,
and a member who may not see them reads the lists. Each of those times is the median of 5 requests.

    python -m tests.benchmarks.bench_export [TASKS [FEW]]
"""

import logging
import statistics
import sys
import time

import httpx2
from django.db import connection

from tests.benchmarks.bench_tasks import copy
from tests.benchmarks.rig import megabytes, report, rig

FORM = {"type": "object", "properties": {"account": {"type": "string"}, "amount": {"type": "number"}}}
LISTS = ["/runs", "/runs?status=succeeded", "/runs?flow=salary", "/human-tasks"]


def grow(task, first, last):
    copy(task.run, first, last, status="'succeeded'")
    copy(task.wait, first, last)
    copy(task, first, last, title="'Pay invoice ' || n")
    copy(task.wait.votes.get(), first, last, id="nextval('bide_vote_id_seq')")


def download(client, web, format):
    """Seconds, lines and the most megabytes."""
    start, lines, most = time.perf_counter(), 0, 0
    with client.stream("GET", "/human-tasks/export", params={"since": "2000", "format": format}) as response:
        for piece in response.raise_for_status().iter_bytes():
            lines, most = lines + piece.count(b"\n"), max(most, megabytes(web))
    return time.perf_counter() - start, lines, most


def milliseconds(client, path):
    return (
        statistics.median(client.get(path).raise_for_status().elapsed.total_seconds() for _ in range(5))
        * 1000
    )


def hide():
    from recovery.models import HiddenFlow

    HiddenFlow.objects.create(name="salary")
    with connection.cursor() as cursor:
        for table, column in [("bide_run", "flow"), ("bide_task", "process")]:
            cursor.execute(f"UPDATE {table} SET {column} = 'salary' WHERE id > lpad('64', 32, '0')::uuid")
            cursor.execute(f"VACUUM ANALYZE {table}")


def main(many=1_000_000, few=10_000):
    with rig() as cluster:
        from humantasks.tasks.completion import complete
        from humantasks.tasks.standalone import TaskIn, create_task
        from recovery.auth.access import caller_in
        from tests.support.api import person

        logging.getLogger("httpx2").setLevel(logging.WARNING)
        ann, web = person("ann"), cluster.web()
        auditor, outsider = (
            httpx2.Client(
                base_url=f"{web.url}/api/v1", headers={"Authorization": f"Bearer {key}"}, timeout=120
            )
            for key in (person("audrey", role="auditor").key, person("olga").key)
        )
        asked = TaskIn(title="Pay?", to="user:ann", details="An invoice for paper. " * 10, form=FORM)
        task, _ = create_task(caller_in("default", ann), asked)
        task = complete(task, ann, "approved", {"account": "4930", "amount": 149.94}, "Checked.")
        memory = {}
        for first, last in [(1, few), (few + 1, many)]:
            grow(task, first, last)
            for format in ("csv", "json"):
                seconds, lines, most = download(auditor, web, format)
                assert lines == last + (2 if format == "csv" else 3)
                memory[last] = max(memory.get(last, 0), most)
                report(f"{format} of {last:,} decisions", f"{last / seconds:,.0f} a second, {most:.0f} MB")
        growth = memory[many] - memory[few]
        report(f"Memory, from {few:,} to {many:,}", f"{growth:+.1f} MB", "under 10 MB", growth < 10)
        before = {path: milliseconds(outsider, path) for path in LISTS}
        hide()
        for path in LISTS:
            after = milliseconds(outsider, path)
            report(f"{path}, before and after hiding", f"{before[path]:.0f} ms, {after:.0f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
