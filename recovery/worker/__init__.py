"""The worker process: its Celery app, its run loop and its liveness file."""
