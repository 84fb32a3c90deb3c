"""`make chaos`: mixed runs under faults, then a check of the stand-ins' ledgers against the database."""

import argparse
import logging
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.rig import rig
from tests.chaos import guards, plan
from tests.chaos.clock import Clock
from tests.chaos.timings import MAX_DELAY

FULL = {"runs": 2000, "faults": 200, "max_delay": MAX_DELAY}
SHORT = {"runs": 40, "faults": 18, "max_delay": 60}  # it shares the machine with other tests


def _positive(text):
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError("give a whole number, 1 or more")
    return int(text)


def _kinds(pattern):
    try:
        if plan.matching(pattern):
            return pattern
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    raise argparse.ArgumentTypeError(f"it matches none of: {', '.join(plan.matching(''))}")


def read_options():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="decides the jobs and the faults (1)")
    parser.add_argument("--runs", type=_positive, help="at least this many (2000)")
    parser.add_argument("--faults", type=_positive, help="this many (200)")
    parser.add_argument(
        "--short", action="store_true", help=f"{SHORT['runs']} runs, {SHORT['faults']} faults"
    )
    parser.add_argument("--only", type=_kinds, default="", help="a pattern for the kinds of fault to strike")
    parser.add_argument(
        "--max-delay", type=_positive, help=f"seconds that an innocent may wait ({MAX_DELAY})"
    )
    parser.add_argument("--limit", type=_positive, default=1500, help="seconds until it gives up (1500)")
    parser.add_argument("--without", choices=guards.GUARDS, help="a short run that must miss this guard")
    parser.add_argument(
        "--keep", type=lambda text: Path(text).absolute(), help="a folder for logs and evidence"
    )
    parser.add_argument("--patched", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    size = SHORT if options.short or options.without else FULL
    if options.without:
        options.only = options.only or guards.GUARDS[options.without].only
    if options.only:
        size = FULL | {"runs": SHORT["runs"], "faults": 1 + len(plan.matching(options.only))}
    for name, default in size.items():
        setattr(options, name, getattr(options, name) or default)
    return options


def run_on_a_patched_copy(options):
    with tempfile.TemporaryDirectory(prefix="bide-without-") as folder:
        guards.copy_without(options.without, Path(folder))
        argv = [sys.executable, "-m", "tests.chaos", *sys.argv[1:], "--patched"]
        argv += [f"--keep={options.keep}"] if options.keep else []
        return subprocess.run(argv, cwd=folder, env=os.environ | {"PYTHONPATH": folder}).returncode


def run(options):
    for name in [name for name in os.environ if name.startswith("BIDE_") or name == "EMAIL_URL"]:
        del os.environ[name]  # nothing of a real deployment may be reached
    clock, jobs = Clock(options.limit), {}
    with rig() as cluster:
        logging.disable(logging.INFO)  # the stand-ins and the client would log each request
        from tests.chaos.evidence import gather
        from tests.chaos.outside import Outside
        from tests.chaos.proxy import Proxy
        from tests.chaos.servers import Servers
        from tests.chaos.storm import Storm

        with (
            Servers(cluster) as servers,
            Outside(cluster.folder, jobs) as outside,
            Proxy(servers.url, servers.pair.ports, options.seed) as proxy,
        ):
            os.environ["BIDE_SYNC_LOCAL_ROOTS"] = str(outside.origin.path.parent)
            try:
                storm = Storm(cluster, servers, outside, proxy, jobs, clock, options.seed)
                storm.run(options.runs, plan.faults(options.seed, options.faults, options.only))
                return gather(storm, options.max_delay)
            finally:
                cluster.kill_all()
                logs = {log.name: log for log in cluster.folder.glob("*.log")} | servers.logs
                for name in logs if options.keep else []:
                    shutil.copy(logs[name], options.keep / name)


def main():
    options = read_options()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that no server is left behind
    if options.without and not options.patched:
        return run_on_a_patched_copy(options)
    if options.keep:
        options.keep.mkdir(parents=True, exist_ok=True)
    evidence = run(options)
    if options.keep:
        (options.keep / "evidence.pickle").write_bytes(pickle.dumps(evidence))

    from tests.chaos.report import report

    failed = report(evidence)
    if options.without:
        caught = guards.GUARDS[options.without].caught_by in failed
        print(f"\nThe checker {'caught' if caught else 'MISSED'} the removal of the {options.without}.")
        return 0 if caught else 1
    return 1 if failed else 0


sys.exit(main())
