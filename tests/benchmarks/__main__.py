"""`make bench` runs every module here named `bench_*`. `make bench ARGS="runs timers"` runs some."""

import subprocess
import sys
from pathlib import Path

known = sorted(path.stem.removeprefix("bench_") for path in Path(__file__).parent.glob("bench_*.py"))
if unknown := set(sys.argv[1:]) - set(known):
    sys.exit(f"No benchmark is named {', '.join(unknown)}. Choose from {', '.join(known)}.")

failed = []
for name in sys.argv[1:] or known:
    print(f"\n## {name}\n", flush=True)
    if subprocess.run([sys.executable, "-m", f"tests.benchmarks.bench_{name}"]).returncode:
        failed.append(name)
sys.exit(f"Did not finish: {', '.join(failed)}" if failed else 0)
