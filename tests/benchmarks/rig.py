"""What every benchmark starts from. Import Bide's models only inside `rig()`, which sets Django up."""

import json
import os
import statistics
import tempfile
from contextlib import contextmanager
from pathlib import Path

import django
import psutil
from django.core.management import call_command

from bide._local.services import temporary_postgres, temporary_redis

RESULTS = Path(__file__).parents[2] / "build" / "benchmarks"


@contextmanager
def rig(**postgres_options):
    """A tests.support.cluster.Cluster on a fresh PostgreSQL with durable commits, and a fresh Redis."""
    with (
        temporary_postgres(**postgres_options) as postgres,
        temporary_redis() as redis_server,
        tempfile.TemporaryDirectory() as folder,
    ):
        os.environ.update(
            DATABASE_URL=postgres.url,
            REDIS_URL=redis_server.url,
            SECRET_KEY="only-for-benchmarks",
            DJANGO_SETTINGS_MODULE="config.settings",
            LEDGER=folder,
        )
        django.setup()
        call_command("migrate", verbosity=0)

        from tests.support.cluster import Cluster

        cluster = Cluster(postgres, redis_server, Path(folder))
        try:
            yield cluster
        finally:
            cluster.kill_all()


def p99(values):
    return statistics.quantiles(values, n=100, method="inclusive")[98]


def megabytes(process):
    """Resident, less the pages of files, which the system drops and reads again as it likes."""
    memory = psutil.Process(process.pid).memory_info()
    return (memory.rss - getattr(memory, "shared", 0)) / 2**20


def seconds_used(*pids):
    families = [psutil.Process(pid) for pid in pids]
    families += [child for parent in families for child in parent.children(recursive=True)]
    try:
        return sum(sum(process.cpu_times()[:4]) for process in families)
    except psutil.NoSuchProcess:  # its time has just passed to its parent
        return seconds_used(*pids)


def spread(values, digits=0):
    if len(values) == 1:
        return f"{values[0]:,.{digits}f}"
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def report(measure, figure, target="", met=None):
    verdict = "" if met is None else "met" if met else "MISSED"
    print(f"{measure:<58} {figure:<26} {target:<26} {verdict}".rstrip(), flush=True)


def compare(measure, rounds):
    """Report each side's rounds, keep them for the chart, and return the medians."""
    for side, values in rounds.items():
        report(f"{measure}: {side}", spread(values, 0 if min(values) > 50 else 1))
    RESULTS.mkdir(parents=True, exist_ok=True)
    (RESULTS / f"{measure}.json").write_text(json.dumps(rounds))
    return {side: statistics.median(values) for side, values in rounds.items()}
