from celery import shared_task

from shop.models import Order


@shared_task
def restock():
    Order.objects.create(shipped_by="the shop's own task")
