"""kombu's Redis transport, mended so that a worker outlives a restart of Redis."""

from typing import Any

from kombu.transport import redis as base


class QoS(base.QoS):
    def restore_unacked(self, client: Any = None) -> None:
        # On a closed connection kombu raises AttributeError here, and the worker exits. The messages
        # stay in Redis's own list of unacknowledged ones, and the watch sends Bide's again anyway.
        if self.channel.connection is not None and self.channel.connection.client is not None:
            super().restore_unacked(client)
        elif self._delivered:
            self._delivered.clear()


class Channel(base.Channel):
    QoS = QoS


class Transport(base.Transport):
    Channel = Channel
