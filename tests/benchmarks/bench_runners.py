"""Live runners through restarts: `python -m tests.benchmarks.bench_runners [RUNNERS RESTARTS]`.

Each runner's command notes its start in a file, then sleeps. One worker serves every queue, with a lease
of 5 s unless BIDE_LEASE says otherwise. Three of the ten restarts are of the second kind:

- SIGTERM to the worker, with the web process up and the runners reporting to it.
- `kill -9` of the worker and of the web process. Reports would otherwise renew the leases, and nothing would
  need reattaching. The web process comes back once every launch has a new controller.

A launch's time to reattach runs from the signal to the verdict, so it includes the new worker's start.
"""

import logging
import os
import sys
import time

from tests.benchmarks.deployment import Deployment
from tests.benchmarks.rig import report, rig, spread
from tests.support.ledger import eventually, ledger

SCRIPT = 'echo "start $LABEL" >> "$LEDGER/entries"; sleep 3600 & echo "pid $!" >> "$LEDGER/entries"; wait'


def main(runners=50, restarts=10):
    os.environ.setdefault("BIDE_LEASE", "5s")
    with rig() as cluster, Deployment(cluster) as deployment:
        import bide
        from recovery.base.conf import conf
        from recovery.models import Evidence, RecoveryAction
        from recovery.runners.models import Launch
        from tests.recovery.runners.support import is_alive, starts
        from tests.recovery.runners.worker_flows import runners_shell

        logging.disable(logging.INFO)  # a line for each run that it cancels
        web, worker = deployment.web(), deployment.worker()
        runs = [bide.start(runners_shell, {"script": SCRIPT, "label": str(n)}) for n in range(runners)]
        waits = {"SIGTERM": [], "kill -9": []}
        since = deployment.now()
        for restart in range(restarts):
            how = "kill -9" if (restarts - restart) % 4 == 1 else "SIGTERM"
            web = web if web.running else deployment.web()
            heard = Launch.objects.filter(reported_at__gt=since, lease_expires_at__gt=since, attempt_id=None)
            eventually(lambda: heard.count() == runners, 300)  # noqa: B023
            signalled = deployment.now()
            if how == "SIGTERM":
                worker.stop()
            else:
                worker.kill()
                web.kill()
            worker = deployment.worker()
            ours = Launch.objects.filter(controller__endswith=f":{worker.pid}")
            eventually(lambda: ours.count() == runners, 300)  # noqa: B023
            verdicts = Evidence.objects.filter(kind="reattach", data__contains=f':{worker.pid}", "now"')
            firsts = verdicts.order_by("subject", "id").distinct("subject")
            waits[how] += [(verdict.at - signalled).total_seconds() for verdict in firsts]
            since = signalled

        pids = [int(entry.split()[1]) for entry in ledger.entries if entry.startswith("pid")]
        pids += [launch.identity["pid"] for launch in Launch.objects.all()]
        survivors = sum(map(is_alive, pids))
        for run in runs:
            bide.cancel(run)
        eventually(lambda: not Launch.objects.filter(cleaned_at=None).exists(), 300)
        time.sleep(1)

        limit = conf().lease.total_seconds() + 5
        doubles, blocked = len(starts()) - len(set(starts())), RecoveryAction.objects.count()
        orphans = sum(map(is_alive, pids)) + len(list(deployment.folder.iterdir()))
        alive = survivors == len(pids) == 2 * runners
        report(f"Runners alive after {restarts} restarts", f"{survivors // 2} of {runners}", "all", alive)
        report("Double starts", str(doubles), "0", not doubles)
        report("Launches blocked", str(blocked), "0", not blocked)
        report("Processes and folders left after cancel", str(orphans), "0", not orphans)
        for how, seconds in waits.items():
            if seconds:
                target = f"each within {limit:.0f} s"
                report(f"Seconds to reattach after {how}", spread(seconds, 1), target, max(seconds) <= limit)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
