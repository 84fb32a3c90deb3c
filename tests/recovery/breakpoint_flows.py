"""A flow with breakpoints left in it, for a real worker."""

import bide


@bide.effect
def pay() -> str:
    breakpoint()
    return "paid"


@bide.step(timeout="1m")
async def quote() -> int:
    breakpoint()
    return 1


@bide.flow(name="left_breakpoints", strict=True)
def left_breakpoints() -> str:
    breakpoint()
    return pay() * quote()
