"""Listed in a worker's BIDE_FLOWS, it sets that worker's clock back."""

from datetime import timedelta

import time_machine

time_machine.travel(timedelta(seconds=-10)).start()
