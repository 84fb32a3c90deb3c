"""What test_host_celery.py and test_host_guest.py have the shop do."""

import time
from concurrent.futures import ThreadPoolExecutor

from celery import shared_task
from celery.exceptions import SoftTimeLimitExceeded
from django.db import connection

import bide
from shop.models import Order


@bide.effect
def pay(number: int) -> int:
    time.sleep(0.7)
    return Order.objects.create(shipped_by=f"paid {number}").id


@bide.flow
def pay_six() -> int:
    paid = [pay(number) for number in range(6)]
    bide.sleep("1s")
    return len(paid)


@shared_task
def dawdle():
    try:
        time.sleep(60)
    except SoftTimeLimitExceeded:
        Order.objects.create(shipped_by="interrupted")


@shared_task
def note_session():
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_backend_pid()")
        Order.objects.create(shipped_by=f"session {cursor.fetchone()[0]}")


@shared_task(bind=True)
def note_app(self):
    Order.objects.create(shipped_by=f"run by {self.app.main}")


@bide.step
def send_task() -> None:
    with ThreadPoolExecutor() as threads:  # a new thread has no current app, only the default one
        threads.submit(lambda: note_app.delay()).result()


@bide.flow
def delegate() -> None:
    send_task()
