"""The names of the queues that steps and effects choose with `queue=`."""

import re

from recovery.errors import Invalid

DECLARED: set[str] = set()  # by the code that this process has loaded

# Bide's own queues, Celery's default, and the keys under which kombu keeps messages in hand.
_RESERVED = ("timers", "runs", "io", "celery", "unacked", "unacked_index", "unacked_mutex")


def declare_queue(name: object) -> str:
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_-]{0,15}", name):
        raise Invalid("queue", "give up to 16 of a-z, 0-9, _ and -, beginning with a letter, as in 'gpu'")
    if name in _RESERVED:
        raise Invalid("queue", f"Bide or Celery uses the name {name!r}. Choose another, or leave it out")
    DECLARED.add(name)
    return name
