"""`make bench` measures Bide beside its peers. ARGS names other benchmarks, or `all`."""

import shutil
import subprocess
import sys
from pathlib import Path

from tests.benchmarks import chart
from tests.benchmarks.rig import RESULTS

CORE = [
    "runs",
    "effects",
    "latency",
    "stages",
    "network",
    "large",
    "approvals",
    "ceiling",
    "parked",
    "scaling",
    "burst",
    "takeover",
]
ALIASES = {"timers": "latency", "idle": "parked"}

known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
chosen = known if sys.argv[1:] == ["all"] else [ALIASES.get(name, name) for name in sys.argv[1:]] or CORE
if unknown := set(chosen) - set(known):
    sys.exit(f"No benchmark is named {', '.join(unknown)}. Choose from {', '.join(known)}.")

shutil.rmtree(RESULTS, ignore_errors=True)
failed = []
for name in chosen:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"tests.benchmarks.bench_{name}"]).returncode:
        failed.append(name)
if picture := chart.draw():
    print(f"\nThe chart is in {picture}.")
sys.exit(f"Did not finish: {', '.join(failed)}" if failed else 0)
