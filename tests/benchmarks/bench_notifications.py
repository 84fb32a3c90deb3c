"""Sending mail. `python -m tests.benchmarks.bench_notifications [SCALE]`

10,000 messages to 100 addresses are queued while dispatch is paused and nothing goes to Redis. The clock
runs from `resume` until the mail server has the last one. Two workers with Bide's default settings send
them. The bare loop is Django's `send_mail` to the same server: as it is usually called, with a connection
for each message, and with one connection kept open. They send 250 and 1,000, before Bide and again after it,
and record nothing.
"""

import multiprocessing
import statistics
import sys
import time
from collections import Counter

from recovery.base.redis_client import redis_state
from tests.benchmarks.mail import arrived, mail_server
from tests.benchmarks.rig import report, rig

BODY = "Your order has left our warehouse, and should arrive in two days.\n" * 5
ADDRESSES = [f"to{number}@example.com" for number in range(100)]


def bare_rate(port, count, keep):
    from django.core.mail import send_mail
    from django.core.mail.backends.smtp import EmailBackend

    backend, start = EmailBackend("127.0.0.1", port), time.monotonic()
    if keep:
        backend.open()
    for number in range(count):
        send_mail(f"Order {number}", BODY, None, [ADDRESSES[number % 100]], connection=backend)
    backend.close()
    return count / (time.monotonic() - start)


def bare_rates(port, count):
    return {False: bare_rate(port, count // 4, False), True: bare_rate(port, count, True)}


def queue_round(number):
    import bide

    redis_state.muted = True  # a paused queue would only drop the hints
    return bide.notify(ADDRESSES, f"Order {number}", BODY)


def sending(path, count):
    from django.db import connection

    from recovery.deadlines import queues

    queues.pause(["io"])
    connection.close()  # or the forked processes would share it
    with multiprocessing.get_context("fork").Pool(2) as pool:
        ids = [id for some in pool.map(queue_round, range(count // 100), 1) for id in some]
    path.write_bytes(b"")
    start = time.monotonic()
    queues.resume(["io"])
    arrived(path, len(ids))
    rate = len(ids) / (time.monotonic() - start)
    time.sleep(3)  # for any second copy
    copies = Counter(line.strip("<").partition("@")[0] for line in arrived(path, 0))
    lost, doubled = sum(str(id) not in copies for id in ids), sum(copies.values()) - len(copies)
    report(f"Of {len(ids):,} messages", f"{lost} lost, {doubled} doubled", "none", not lost and not doubled)
    report("Sending through two workers", f"{rate:,.0f}/s")
    return rate


def main(scale=1.0):
    count = int(10_000 * scale)
    with rig() as cluster, mail_server(cluster) as (port, path):
        before, rate, after = (
            bare_rates(port, count // 10),
            sending(path, count),
            bare_rates(port, count // 10),
        )
        for keep, name in ((False, "a connection for each"), (True, "one connection")):
            bare = statistics.harmonic_mean([before[keep], after[keep]])
            report(
                f"  against a bare loop, {name}",
                f"{rate / bare:.2f} of {bare:,.0f}/s",
                "0.5",
                rate >= bare / 2,
            )


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
