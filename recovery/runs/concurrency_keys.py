"""The names of concurrency keys. They are stored as a slot's `lane`, so they must never change."""

import json

from recovery.values import digest

EVERY_FLOW = ""  # stands for the flow in the key of a workspace's own limit


def lock_of(workspace: str, flow: str) -> str:
    """The lock on all of a flow's concurrency keys. It is taken before that of the workspace's own key."""
    return digest(f"{workspace} {flow}")[:24]


def key_name(workspace: str, flow: str, *parts: object) -> str:
    """`parts` tell the limits in a flow's code apart. An operator's limit has none."""
    return f"{lock_of(workspace, flow)}.{digest(json.dumps(parts, sort_keys=True, default=str))[:32]}"
