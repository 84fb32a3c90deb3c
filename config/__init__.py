"""Assembly only. Nothing imports this package."""

import gc

# At Python's default of 700, collecting takes a quarter of a process's start-up.
gc.set_threshold(20_000)
