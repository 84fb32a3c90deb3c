"""Healthy messages beside 100 stalled destinations. `python -m tests.benchmarks.bench_stalled [ROUNDS]`

One worker with Bide's default settings. Each stalled receiver sends a byte of its headers every 10 s. Their
messages are queued first, and stall for the first time. Straight after them come a healthy webhook and a
mail of the same workspace, and then another pair each half second, for 40 s in the first round, so that the
stalled sends also time out together. The figure is the longest wait of a round, from commit to receipt.
"""

import logging
import sys
import time
from contextlib import ExitStack

from tests.benchmarks.rig import report, rig, spread
from tests.support.ledger import eventually
from tests.support.smtp import MailServer
from tests.support.stalling import Stalling

# Hosts, URLs on each, and messages to each URL.
CASES = {
    "No stalled destination": (0, 0, 0),
    "100 hosts": (100, 1, 1),
    "100 hosts, 20 messages each": (100, 1, 20),
    "100 URLs on the healthy one's host": (1, 100, 1),
    "100 hosts, 10 URLs on each": (100, 10, 1),
}


def answer(peer):
    if b"/healthy" in peer.read_until(b"\r\n\r\n"):
        peer.send(b"HTTP/1.1 204 No Content\r\n\r\n")
        peer.sip()
    else:
        peer.drip(b"HTTP/1.1 200 OK\r\nX-Slow: ", pause=10)


def one_round(cluster, mail, hosts, urls, each, seconds):
    """The longest wait, the most sends in flight, and the most connections that the worker had."""
    import bide
    from engagement.models import Message

    with ExitStack() as stack:
        servers = [stack.enter_context(Stalling(answer)) for _ in range(hosts + 1)]
        healthy = servers[0 if hosts == 1 else -1]
        allowed = ",".join(server.host for server in servers)
        others = connections(cluster)
        stack.callback(cluster.worker(EMAIL_URL=mail.url, BIDE_ALLOW_HOSTS=allowed).kill)
        stalled = [f"webhook:{server.url}/{number}" for server in servers[:hosts] for number in range(urls)]
        for number in range(each):
            bide.notify(stalled, f"Stalled {number}")
        ids, flying, held, over_at = [], 0, 0, time.monotonic() + seconds
        while time.monotonic() < over_at:
            number = len(ids)
            ids += bide.notify([f"webhook:{healthy.url}/healthy", f"to{number}@example.com"], "Healthy")
            flying = max(flying, Message.objects.filter(state="sending").count())
            held = max(held, connections(cluster) - others)
            time.sleep(0.5)
        probes = Message.objects.filter(id__in=ids)
        eventually(lambda: not probes.exclude(state="sent").exists(), 900)
        longest = max((probe.ended_at - probe.created_at).total_seconds() for probe in probes)
    cluster.sql("TRUNCATE engagement_outbox, bide_deadline")
    cluster.flush_redis()
    return longest, flying, held


def connections(cluster):
    return cluster.sql("SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()")[0][0]


def main(rounds=3, first_seconds=40):
    with rig() as cluster, MailServer() as mail:
        logging.getLogger("mail.log").setLevel(logging.WARNING)
        for name, case in CASES.items():
            seconds = [first_seconds if case[0] else 6, *[6] * (rounds - 1)]
            waits, flying, held = zip(*(one_round(cluster, mail, *case, one) for one in seconds), strict=True)
            report(f"{name}: longest wait, s", spread(waits, 2), "5", max(waits) <= 5)
            report("  most sends in flight, and database connections", f"{max(flying)}, {max(held)}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
