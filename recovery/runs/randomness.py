"""`bide.uuid` and `bide.random`: random values that are the same on every replay."""

import secrets
from random import Random
from uuid import UUID

from django.utils.crypto import salted_hmac

from recovery.runs.context import idempotency_key, in_flow
from recovery.runs.step_callers import own_step
from recovery.runs.twins import instant


def _draw() -> str:
    """Entropy derived from the call's key, so that a run restored from a backup draws the same again."""
    return salted_hmac("bide.entropy", idempotency_key(), algorithm="sha256").hexdigest()[:32]


_UUID, _SEED = own_step("bide.uuid")(_draw), own_step("bide.random")(_draw)


@instant
def uuid() -> UUID:
    """A random UUID, the same on every replay of this call."""
    return UUID(_UUID() if in_flow() else secrets.token_hex(16), version=4)


@instant
def random() -> Random:
    """A generator whose seed is recorded, so that it gives the same numbers on every replay."""
    return Random(int(_SEED(), 16) if in_flow() else None)
