"""The floor: one bare Celery task for each run, with as many commits as Bide makes, each of one INSERT."""

import os
import threading

import psycopg
from celery import Celery

from tests.benchmarks.sides import Side

COMMITS_IN_TASK = 5  # the claim, three steps and the finish; the start is the sixth

app = Celery("floor", broker=os.environ["REDIS_URL"], set_as_current=False)
app.conf.update(task_default_queue="floor", task_ignore_result=True, task_acks_late=True)
_thread = threading.local()


def sql(statement, *arguments):
    if not hasattr(_thread, "connection"):
        _thread.connection = psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)
    return _thread.connection.execute(statement, arguments)


@app.task(name="floor", shared=False)
def three_steps(n):
    for stage in range(1, COMMITS_IN_TASK + 1):
        sql("INSERT INTO floor (n, stage) VALUES (%s, %s)", n, stage)


class Floor(Side):
    name = "Bare Celery"

    def __init__(self, cluster):
        sql("CREATE TABLE floor (id bigserial PRIMARY KEY, n int, stage int)")
        self.started = 0
        super().__init__(cluster)

    def spawn(self, n):
        options = ["-P", "threads", "-c", "8", "-l", "warning", "--without-mingle", "--without-gossip"]
        command = ["celery", "-A", __name__, "worker", "--without-heartbeat", *options]
        return self.cluster.spawn("floor", *command, DJANGO_SETTINGS_MODULE="")

    def start(self, flow, n):
        self.start_many(flow, [n])

    def start_many(self, flow, numbers):
        sql("INSERT INTO floor (n, stage) SELECT unnest(%s::int[]), 0", list(numbers))
        for n in numbers:
            three_steps.delay(n)
            self.started += 1

    def unfinished(self):
        return sql("SELECT max(id) FROM floor").fetchone()[0] < self.started * (COMMITS_IN_TASK + 1)
