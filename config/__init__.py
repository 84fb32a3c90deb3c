"""The assembled service: settings, Celery, URLs, ASGI, sign-in, MCP and `bide up`. No app imports it."""

import gc

# At Python's default of 700, collecting takes a quarter of a process's start-up.
gc.set_threshold(20_000)
