"""`python -P -m config.launch MODULE ARGS…` runs a module with Bide's `config` already imported.

Celery and uvicorn put the working directory first on the path, where a user's `config` may be.
"""

import os
import runpy
import sys

from config.local.sources import record_imports

if __name__ == "__main__":
    sys.path.append(os.getcwd())
    record_imports()
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
