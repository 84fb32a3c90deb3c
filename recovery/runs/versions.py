"""The versions of code and policy that each compute segment records."""

import hashlib
from functools import lru_cache

from recovery.base.conf import conf
from recovery.runs.definitions import EFFECT_STEPS, FLOWS, STEPS
from recovery.values import digest


def current() -> tuple[str, str]:
    settings = conf()
    code, policy = _digests(len(FLOWS), f"{settings.lease} {settings.deploy_grace}")
    return settings.code_version or code, policy


@lru_cache(maxsize=1)
def _digests(flow_count: int, timings: str) -> tuple[str, str]:
    """The code and policy digests. First called as a worker starts, while the files hold what it loaded."""
    files = {flow.file for flow in FLOWS.values() if flow.file.is_file()}
    sources = sorted(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)
    steps = {name: step for name, (step, _) in STEPS.items()} | EFFECT_STEPS
    policies = sorted((name, repr(step.policy)) for name, step in steps.items())
    return digest("".join(sources))[:12], digest(timings + repr(policies))[:12]
