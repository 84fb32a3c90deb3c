"""kombu's Redis transport, mended to outlive a restart of Redis and to reuse its client."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from kombu.transport import redis as base


class QoS(base.QoS):
    """On a closed connection kombu raises AttributeError in each of these, and the worker exits.

    The messages stay in Redis's own list of unacknowledged ones, and the watch sends Bide's again anyway.
    """

    def _is_open(self) -> bool:
        return self.channel.connection is not None and self.channel.connection.client is not None

    def restore_unacked(self, client: Any = None) -> None:
        if self._is_open():
            super().restore_unacked(client)
        elif self._delivered:
            self._delivered.clear()

    def ack(self, delivery_tag: Any) -> None:
        if self._is_open():
            super().ack(delivery_tag)

    def reject(self, delivery_tag: Any, requeue: bool = False) -> None:
        if self._is_open():
            super().reject(delivery_tag, requeue)


class Channel(base.Channel):
    QoS = QoS
    _shared: Any = None

    @contextmanager
    def conn_or_acquire(self, client: Any = None) -> Iterator[Any]:
        # kombu builds a new client for every command, which costs more than the command.
        if client is None and (self._shared is None or self._shared.connection_pool is not self.pool):
            self._shared = self.Client(connection_pool=self.pool)
        yield client or self._shared


class Transport(base.Transport):
    Channel = Channel
