"""`python -m tests.benchmarks.relay FROM TO SECONDS` forwards a local port, and delays what is sent to it.

Replies pass at once, so each round trip takes that much longer.
"""

import select
import socket
import sys
import time
from collections import deque
from contextlib import suppress


def relay(listener, port, delay):
    peers, clients, held = {}, set(), deque()
    while True:
        timeout = max(held[0][0] - time.monotonic(), 0) if held else None  # only `select` waits under 1 ms
        for ready in select.select([listener, *peers], [], [], timeout)[0]:
            if ready is listener:
                client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for end in (client, server):
                    end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                peers |= {client: server, server: client}
                clients.add(client)
            elif ready in peers:
                data = b""
                with suppress(OSError):
                    data = ready.recv(1 << 16)
                if not data:
                    clients -= {ready, peers[ready]}
                    peers.pop(peers.pop(ready))
                elif ready in clients:
                    held.append((time.monotonic() + delay, peers[ready], data))
                else:
                    peers[ready].sendall(data)
        while held and held[0][0] <= time.monotonic():
            with suppress(OSError):
                _, server, data = held.popleft()
                server.sendall(data)


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as listener:
        print("ready", flush=True)
        relay(listener, int(sys.argv[2]), float(sys.argv[3]))
