"""A ten-minute command while all around it is replaced: `python -m tests.benchmarks.long_launch [SECONDS]`.

The command runs twice over: in the local sandbox, and over SSH to a private sshd. Each second it prints a
line and adds it to a hash, and every tenth it saves a checkpoint. The first deploy lands in the middle of
their preparation. Then the upsets in `main` take turns until the commands end. Settings are the defaults.

It fails unless each command started once, printed every line once, and was never blocked.
"""

import hashlib
import itertools
import sys
import time
from collections import Counter

from tests.benchmarks.deployment import Deployment
from tests.benchmarks.rig import report, rig
from tests.support.ledger import eventually, ledger
from tests.support.sshd import Sshd

SCRIPT = """
echo "start $BIDE_LAUNCH" >> "$LEDGER/entries"
for second in $(seq "$(cat seconds)"); do
    sleep 1
    echo "$second" | tee -a lines
    case $second in *0) "$BIDE_RUNNER" checkpoint "$second";; esac
done
sha256sum < lines
"""
DOWN_SECONDS = 20  # longer than a lease


class Upsets:
    def __init__(self, deployment, sshd):
        self.deployment, self.cluster, self.sshd = deployment, deployment.cluster, sshd
        self.web, self.worker = deployment.web(), deployment.worker(HOLD_STAGES=1)

    def deploy(self):
        """SIGTERM to the worker, then a new one"""
        self.worker.stop()
        self.worker = self.deployment.worker()

    def crash(self):
        """kill -9 of the worker, then a new one"""
        self.worker.kill()
        self.worker = self.deployment.worker()

    def blackout(self):
        """kill -9 of the worker and the web process, Redis emptied, and nothing for 20 s"""
        self.worker.kill()
        self.web.kill()
        self.cluster.flush_redis()
        time.sleep(DOWN_SECONDS)
        self.web, self.worker = self.deployment.web(), self.deployment.worker()

    def rolling_deploy(self):
        """a new worker, then SIGTERM to the old one"""
        old, self.worker = self.worker, self.deployment.worker()
        old.stop()

    def partition(self):
        """sshd and the web process down for 40 s, with the worker up"""
        self.sshd.stop()
        self.web.kill()
        time.sleep(2 * DOWN_SECONDS)
        self.sshd.start()
        self.web = self.deployment.web()

    def freeze(self):
        """the worker frozen and the web process down, a second worker taking over, then the first thawed"""
        old = self.worker
        self.cluster.freeze(old)
        self.web.kill()
        self.worker = self.deployment.worker()
        time.sleep(DOWN_SECONDS)
        self.cluster.thaw(old)
        self.web = self.deployment.web()
        old.stop()


def main(seconds=600):
    with rig() as cluster, Sshd(cluster.folder) as sshd:
        far = {"kind": "ssh", "host": sshd.host, "port": sshd.port, "user": sshd.user}
        with Deployment(
            cluster, ssh=far | {"host_key": sshd.host_key, "key_file": str(sshd.key_file)}
        ) as place:
            return demonstrate(Upsets(place, sshd), seconds)


def demonstrate(upsets, seconds):
    import bide
    from recovery.models import RecoveryAction, Run
    from recovery.runners.models import Launch
    from tests.recovery.runners.support import is_alive, verdicts
    from tests.recovery.runners.worker_flows import runners_shell

    source, began, runs = upsets.cluster.folder / "source", time.monotonic(), {}
    source.mkdir()
    (source / "seconds").write_text(str(seconds))
    for sandbox, stage in {"local": "pack", "ssh": "verify"}.items():
        given = {"script": SCRIPT, "label": stage, "sandbox": sandbox, "source": str(source)}
        runs[sandbox] = bide.start(runners_shell, given)
        ledger.wait_for(f"inside {stage}")

    turns = [
        upsets.deploy,
        upsets.crash,
        upsets.blackout,
        upsets.rolling_deploy,
        upsets.partition,
        upsets.freeze,
    ]
    under_way, done = Run.objects.filter(status__in=["queued", "running", "waiting"]), 0
    for upset in itertools.cycle(turns):
        if not under_way.exists() or time.monotonic() - began > 2 * seconds + 300:
            break
        print(f"{time.monotonic() - began:4.0f} s  {upset.__doc__}", flush=True)
        upset()
        done += 1
        time.sleep(DOWN_SECONDS)
    eventually(lambda: not Launch.objects.filter(state="exited", cleaned_at=None).exists())

    lines = "".join(f"{second}\n" for second in range(1, seconds + 1))
    expected = ["0", "1", f"{lines}{hashlib.sha256(lines.encode()).hexdigest()}  -\n"[-64 * 1024 :]]
    blocked = RecoveryAction.objects.count()
    checks = [("Launches blocked", blocked, 0)]
    print(f"\n{done} upsets in {time.monotonic() - began:.0f} s")
    for sandbox, run in runs.items():
        launch = Launch.objects.get(run_id=run.id)
        seen = dict(Counter(verdicts(launch)))
        print(f"{sandbox}: generation {launch.generation}, {launch.reports} reports, {seen}")
        right = launch.run.status == "succeeded" and run.result() == expected
        left = is_alive(launch.identity["pid"]) + (upsets.deployment.folder / str(launch.id)).exists()
        checks += [
            (f"{sandbox}: starts", ledger.count(f"start {launch.id}"), 1),
            (f"{sandbox}: exit code 0, and every line once", right, True),
            (f"{sandbox}: runners and folders left", left, 0),
        ]
    for measure, figure, target in checks:
        report(measure, str(figure), str(target), figure == target)
    return all(figure == target for _, figure, target in checks)


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
