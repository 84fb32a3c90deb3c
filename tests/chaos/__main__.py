"""`make chaos`: mixed runs under faults, then a check of the stand-ins' ledgers against the database."""

import argparse
import logging
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.benchmarks.rig import rig
from tests.chaos import guards
from tests.chaos.clock import Clock

SHORT = {"runs": 40, "faults": 14}


def _positive(text):
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError("give a whole number, 1 or more")
    return int(text)


def read_options():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    parser.add_argument("--seed", type=int, default=1, help="decides the jobs and the faults (1)")
    parser.add_argument("--runs", type=_positive, help="at least this many (2000)")
    parser.add_argument("--faults", type=_positive, help="this many (200)")
    parser.add_argument(
        "--short", action="store_true", help=f"{SHORT['runs']} runs, {SHORT['faults']} faults"
    )
    parser.add_argument("--limit", type=_positive, default=1500, help="seconds until it gives up (1500)")
    parser.add_argument("--without", choices=guards.GUARDS, help="a short run that must miss this guard")
    parser.add_argument(
        "--keep", type=lambda text: Path(text).absolute(), help="a folder for logs and evidence"
    )
    parser.add_argument("--patched", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    size = SHORT if options.short or options.without else {"runs": 2000, "faults": 200}
    options.runs, options.faults = options.runs or size["runs"], options.faults or size["faults"]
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
        from tests.chaos.storm import Storm

        with Outside(cluster.folder, jobs) as outside, Proxy(cluster.database_url, options.seed) as proxy:
            os.environ["BIDE_SYNC_LOCAL_ROOTS"] = str(outside.origin.path.parent)
            try:
                storm = Storm(cluster, outside, proxy, jobs, clock, options.seed)
                storm.run(options.runs, options.faults)
                return gather(storm)
            finally:
                cluster.kill_all()
                for log in [*cluster.folder.glob("*.log"), cluster.postgres.log] if options.keep else []:
                    shutil.copy(log, options.keep)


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
