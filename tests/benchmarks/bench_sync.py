"""Full-text sync of a local repository made from the installed Django package, by a real worker.

Each size gets a first sync and then five one-file changes, timed from "Sync now" to the saved revision.
The larger repository holds ten copies, with every text file changed so that no two are alike. Memory is
the peak resident size of the worker and its git processes together, sampled every 100 ms.

    python -m tests.benchmarks.bench_sync [SCALE]      SCALE is the share of Django's files, 1 by default
"""

import os
import statistics
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import django
import psutil

from recovery.base.conf import Settings
from tests.benchmarks.rig import report, rig
from tests.sync.origins import Origin

DJANGO = Path(django.__file__).parent


def make_origin(path, copies, scale):
    files = sorted(file for file in DJANGO.rglob("*") if file.is_file() and "__pycache__" not in file.parts)
    origin = Origin(path)
    contents = {file.relative_to(DJANGO): file.read_bytes() for file in files[:: round(1 / scale)]}
    origin.commit(
        {
            f"copy{copy}/{name}": content
            if b"\0" in content
            else content.replace(b"\n\n", b" #%d\n\n" % copy)
            for copy in range(copies)
            for name, content in contents.items()
        }
    )
    origin.git("repack", "-adq", "--window=0")  # as a server keeps it
    return origin


@contextmanager
def peak_memory(pid):
    peak, done = [0], threading.Event()

    def sample():
        worker = psutil.Process(pid)
        while not done.wait(0.1):
            with suppress(psutil.Error):
                family = [worker, *worker.children(recursive=True)]
                # `upload-pack` and `pack-objects` are the remote's side of a local fetch. A child that has
                # not yet become git shares the worker's memory.
                ours = [
                    process for process in family[1:] if process.name() == "git" and not is_remote(process)
                ]
                peak[0] = max(peak[0], sum(process.memory_info().rss for process in [worker, *ours]) / 1e6)

    threading.Thread(target=sample).start()
    try:
        yield peak
    finally:
        done.set()


def is_remote(process):
    return "pack-objects" in process.cmdline()


def measure(worker, origin):
    from sync import repositories
    from sync.index.search import search_workspace
    from sync.models import Repository

    def timed(begin, revision):
        started = time.perf_counter()
        rows = Repository.objects.filter(id=begin().id)
        while not rows.filter(last_ingested_rev=revision).exists():
            assert not rows.get().stop_reason, rows.get().stop_reason
            time.sleep(max(0.01, (time.perf_counter() - started) / 100))
        return time.perf_counter() - started

    name = origin.path.name
    with peak_memory(worker.pid) as peak:
        first = timed(
            lambda: repositories.add_repository("default", name, str(origin.path)),
            origin.git("rev-parse", "HEAD"),
        )
    repository = Repository.objects.get(name=name)
    changes = []
    for number in range(5):
        revision = origin.commit({"copy0/changed.py": f"def changed_{number}(): ..."})
        changes.append(timed(lambda: repositories.sync_now(repository.id), revision))
    searches = []
    for query in ("get_queryset", "csrfToken", "how are migrations applied", "changed_4", "self"):
        started = time.perf_counter()
        search_workspace("default", query, repository=name)
        searches.append((time.perf_counter() - started) * 1000)
    change, counts = statistics.median(changes), repository.counts
    report(
        f"{name}: first sync of {counts['files']:,} files, {counts['chunks']:,} passages", f"{first:.1f} s"
    )
    report(f"{name}: peak memory", f"{peak[0]:.0f} MB", "under 300 MB", peak[0] < 300)
    report(
        f"{name}: one-file change",
        f"{change:.2f} s, {change / first:.1%}",
        "at most 5%",
        change <= first / 20,
    )
    report(
        f"{name}: search, median and slowest", f"{statistics.median(searches):.0f} ms, {max(searches):.0f} ms"
    )
    return first


def main(scale):
    with rig() as cluster:
        root = cluster.folder / "origins"
        worker = cluster.worker(BIDE_SYNC_LOCAL_ROOTS=root, BIDE_SYNC_CACHE=cluster.folder / "mirrors")
        os.environ["BIDE_SYNC_LOCAL_ROOTS"] = str(root)
        Settings.get.cache_clear()
        small, large = (measure(worker, make_origin(root / f"{n}x", n, scale)) for n in (1, 10))
        report(
            "Growth at ten times the size",
            f"{large / small:.1f} times",
            "linear: at most 12",
            large <= 12 * small,
        )


if __name__ == "__main__":
    main(float(sys.argv[1]) if sys.argv[1:] else 1)
