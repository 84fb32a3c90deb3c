"""Listed in a worker's BIDE_FLOWS, it makes Redis redeliver whatever is held for 2 s."""

from kombu.transport.redis import QoS

from config.celery import app

app.conf.broker_transport_options = {"visibility_timeout": 2}

# kombu looks for such messages every 10 s, and acts on one look in ten.
_restore_visible = QoS.restore_visible
QoS.restore_visible = lambda self, **_: _restore_visible(self, interval=1)
