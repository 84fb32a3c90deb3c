"""The seconds that the fleet's settings, the faults and the checker agree on."""

LEASE = 6  # the shortest at which a hung connection is noticed as soon, for its lease, as by default
TEAMS_CLAIM = 10
BODY_TIMEOUT = 20
SKEW = 1
MAX_DELAY = 5
HOLD = 2.5 * LEASE  # a lasting fault outlasts every lease, and the delay that the checker lets pass
GIL_HELD = 20
TRANSACTION_OPEN = 25
READ_ONLY = 30
