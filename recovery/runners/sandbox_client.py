"""Calling an operation of the `remote` package in a sandbox."""

import io
import json
import zipfile
from functools import cache
from importlib import resources
from typing import Any

from pydantic import ValidationError

from recovery.base.shared_connections import release_connection
from recovery.errors import BideError, redact
from recovery.runners.messages import Observation, Seen
from recovery.runners.models import Launch
from recovery.runners.public import SandboxUnreachable
from recovery.runners.sandboxes import find_sandbox

_QUICK_SECONDS, _SLOW_SECONDS = 60, 600
# One line, so that any login shell passes it on. It takes the program from the start of standard input.
_BOOT = (
    "import sys, tempfile; f = tempfile.NamedTemporaryFile(prefix='bide-', suffix='.zip');"
    " f.write(sys.stdin.buffer.read(int(sys.argv[1]))); f.flush(); sys.path.insert(0, f.name);"
    " from remote.entry import answer; answer(); f.close()"
)


@cache
def program() -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        archive.writestr("__main__.py", "from remote.entry import main\nmain()\n")
        for file in resources.files("recovery.runners.remote").iterdir():
            if file.name.endswith(".py"):
                archive.writestr(f"remote/{file.name}", file.read_bytes())
    return packed.getvalue()


def call(launch: Launch, operation: str, data: bytes = b"", **details: Any) -> dict[str, Any]:
    """Run one operation under the fence of `launch` as claimed. Any failure is `SandboxUnreachable`."""
    timeout = _QUICK_SECONDS if operation in ("create", "look", "start") else _SLOW_SECONDS
    try:
        sandbox = find_sandbox(launch.sandbox)
        header = {
            "operation": operation,
            "folder": sandbox.folder,
            "launch": str(launch.id),
            "fence": launch.fence,
            "host": (launch.identity or {}).get("host"),
            "seen": Seen.model_validate(launch).model_dump(),
            **details,
        }
        arguments = ["-I", "-S", "-X", "utf8", "-c", _BOOT, str(len(program()))]
        release_connection()
        stdout = sandbox.run_python(
            arguments, program() + json.dumps(header).encode() + b"\n" + data, timeout
        )
        answer = dict(json.loads(stdout.splitlines()[-1]))
    except BideError as error:
        raise SandboxUnreachable(f"The sandbox {launch.sandbox} cannot be reached. {error}") from None
    except Exception as error:  # a sandbox may be users' code
        raise SandboxUnreachable(f"The sandbox {launch.sandbox} failed: {redact(error)}.") from None
    if "refused" in answer:
        raise SandboxUnreachable(f"The sandbox {launch.sandbox} refused to {operation}. {answer['refused']}")
    return answer


def observe(launch: Launch, operation: str, **details: Any) -> Observation:
    try:
        return Observation.model_validate(call(launch, operation, **details))
    except ValidationError:
        raise SandboxUnreachable(f"The durable root in the sandbox {launch.sandbox} is damaged.") from None
