"""Loaded only by a real worker, since importing it declares a schedule."""

import bide


@bide.flow
def heartbeat() -> None:
    pass


bide.schedule(heartbeat, every="1s")
