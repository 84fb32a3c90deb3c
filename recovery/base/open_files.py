"""This process's limit on open files, of which each connection takes one."""

import resource
from contextlib import suppress


def raise_limit(wanted: int) -> int:
    """Raise the soft limit, often 1,024, as near to `wanted` as is allowed. Returns how near that is."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return wanted
    allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
    with suppress(OSError, ValueError):  # macOS has a further limit
        resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
