"""Sending and pruning. `python -m tests.benchmarks.bench_notifications [SCALE]`

Sending: 10,000 messages to 100 addresses are queued while dispatch is paused. The clock runs from `resume`
until the mail server, aiosmtpd in a process of its own, has written the last Message-ID to a file. Two
workers with Bide's default settings send them. The bare loop is Django's `send_mail` to the same server, a
fifth as many times: as it is usually called, with a connection for each message, and then with one
connection kept open. Neither loop records anything.

Pruning: `bide prune` deletes 20,000 rows of the send log and then a million, while one message after
another is queued and timed until it arrives. Its peak memory is compared between the two.
"""

import multiprocessing
import os
import statistics
import sys
import threading
import time
from collections import Counter
from contextlib import suppress

import psutil

from bide._local.processes import free_port
from tests.benchmarks.rig import report, rig

BODY = "Your order has left our warehouse, and should arrive in two days.\n" * 5


def serve(port, path):
    from aiosmtpd.controller import Controller

    class Handler:
        async def handle_DATA(self, server, session, envelope):
            os.write(file, envelope.content.partition(b"Message-ID:")[2].split()[0] + b"\n")
            return "250 OK"

    file = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    Controller(Handler(), hostname="127.0.0.1", port=port, ready_timeout=60).start()
    path.with_suffix(".ready").touch()
    threading.Event().wait()


def arrived(path, count, pause=0.1):
    give_up = time.monotonic() + 900
    while (ids := path.read_bytes()).count(b"\n") < count and time.monotonic() < give_up:
        time.sleep(pause)
    return ids.decode().split()


def bare_rate(port, count, keep):
    from django.core.mail import send_mail
    from django.core.mail.backends.smtp import EmailBackend

    backend, start = EmailBackend("127.0.0.1", port), time.monotonic()
    if keep:
        backend.open()
    for number in range(count):
        send_mail(f"Order {number}", BODY, None, [f"to{number % 100}@example.com"], connection=backend)
    backend.close()
    return count / (time.monotonic() - start)


def sending(port, path, count):
    import bide
    from recovery.deadlines import queues

    bare = {keep: bare_rate(port, count // 5, keep) for keep in (False, True)}
    path.write_bytes(b"")
    queues.pause(["io"])
    start = time.monotonic()
    ids = [bide.notify(f"to{n % 100}@example.com", f"Order {n}", BODY)[0] for n in range(count)]
    report("Queueing, a commit for each message", f"{count / (time.monotonic() - start):,.0f}/s")
    start = time.monotonic()
    queues.resume(["io"])
    arrived(path, count)
    rate = count / (time.monotonic() - start)
    time.sleep(3)  # for any second copy
    copies = Counter(line.strip("<").partition("@")[0] for line in arrived(path, 0))
    lost, doubled = sum(str(id) not in copies for id in ids), sum(copies.values()) - len(copies)
    report(f"Of {count:,} messages", f"{lost} lost, {doubled} doubled", "none", not lost and not doubled)
    report("Sending through two workers", f"{rate:,.0f}/s")
    for keep, name in ((False, "a connection for each"), (True, "one connection")):
        share = rate / bare[keep]
        report(f"  against a bare loop, {name}", f"{share:.2f} of {bare[keep]:,.0f}/s", "0.5", share >= 0.5)


def pruning(cluster, path, count):
    import bide

    cluster.sql(
        "INSERT INTO engagement_sends (id, channel, recipient, address_hash, status, reason, detail,"
        " rule_name, event, created_at) SELECT lpad(to_hex(n), 32, '0')::uuid, 'email', 'a***@example.com',"
        " md5((n %% 1000)::text), 'sent', '', '', '', '', now() - interval '400 days' + n * interval '1 s'"
        " FROM generate_series(1, %s) n",
        count,
    )
    path.write_bytes(b"")
    began, prune = time.monotonic(), cluster.spawn("prune", "django", "prune")
    peak, waits = 0, []
    while prune.running:
        with suppress(psutil.Error):
            peak = max(peak, psutil.Process(prune.pid).memory_info().rss / 2**20)
        start = time.monotonic()
        bide.notify("ann@example.com", "Meanwhile")
        arrived(path, len(waits) + 1, 0.005)
        waits.append((time.monotonic() - start) * 1000)
        time.sleep(0.05)
    [(left,)] = cluster.sql(
        "SELECT count(*) FROM engagement_sends WHERE created_at < now() - interval '1 year'"
    )
    took = time.monotonic() - began
    report(f"Prune of {count:,} rows", f"{took:.1f} s, {peak:.0f} MiB, {left} left", "none left", not left)
    report(
        f"  {len(waits)} sends meanwhile, median and worst",
        f"{statistics.median(waits):.0f}, {max(waits):.0f} ms",
    )
    return peak


def main(scale=1.0):
    with rig() as cluster:
        port, path = free_port(), cluster.folder / "arrived"
        server = multiprocessing.get_context("spawn").Process(target=serve, args=(port, path), daemon=True)
        server.start()
        try:
            workers = [cluster.worker(EMAIL_URL=f"smtp://127.0.0.1:{port}") for _ in range(2)]
            workers[0].wait_until(path.with_suffix(".ready").exists)
            sending(port, path, int(10_000 * scale))
            few, many = (pruning(cluster, path, int(rows * scale)) for rows in (20_000, 1_000_000))
            report(
                "Memory of the larger prune over the smaller",
                f"{many - few:+.1f} MiB",
                "flat",
                many < few + 10,
            )
        finally:
            server.kill()


if __name__ == "__main__":
    main(*map(float, sys.argv[1:]))
