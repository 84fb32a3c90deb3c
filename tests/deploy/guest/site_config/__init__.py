import os

if os.environ.get("HOST_BIDE"):
    from celery import Celery

    import bide

    app = Celery("desk")
    app.config_from_object("django.conf:settings", namespace="CELERY")
    bide.install(app)
