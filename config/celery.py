import atexit
import gc
import os
from typing import Any

from celery import Celery, signals
from django.conf import settings

import bide
from config.environment import ServiceSettings
from config.redis_url import broker_settings
from recovery.worker.second_app import SETTINGS

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "config.settings")
# Celery would import every route to run Django's checks, and ignore the result. Bide runs those that matter.
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")
# With remote control off no other worker replies, so mingling only costs a second at each connection.
os.environ.setdefault("CELERY_WORKER_WITHOUT_MINGLE", "1")

app = Celery("bide")
app.conf.update(
    **broker_settings(settings.REDIS_URL, ServiceSettings.get().redis_options),
    **SETTINGS,
    timezone=settings.TIME_ZONE,
)
if "django_celery_beat" in settings.INSTALLED_APPS:
    app.conf.beat_scheduler = "django_celery_beat.schedulers:DatabaseScheduler"
bide.install(app)

# A full collection walks every module: a pause of 50 ms while working, and a second on the way out.
atexit.register(gc.freeze)


@signals.worker_init.connect
def _freeze_loaded_objects(**_: Any) -> None:
    gc.freeze()


@signals.setup_logging.connect
def _keep_djangos_logging(**_: Any) -> None:
    """Celery leaves logging alone when this signal has a receiver."""
