"""Run by test_install.py, in the shop's folder and with the shop's settings."""

import io
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import django
from django.core.management import call_command

os.environ["DJANGO_SETTINGS_MODULE"] = "config.settings"
django.setup()

from django.contrib import admin  # noqa: E402
from django.db import transaction  # noqa: E402
from django.test import Client  # noqa: E402
from django.urls import reverse  # noqa: E402
from shop.flows import fulfil  # noqa: E402
from shop.models import Clerk, Order  # noqa: E402
from shop.tasks import restock  # noqa: E402

import bide  # noqa: E402


def eventually(condition):
    give_up = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < give_up
        assert worker.poll() is None
        time.sleep(0.1)
    return value


call_command("makemigrations", "shop", verbosity=0)
call_command("makemigrations", "--check", verbosity=0)
call_command("migrate", verbosity=0, skip_checks=False)
key = io.StringIO()
call_command("apikey", "ann@shop.example", "--role=admin", "--group=warehouse", stdout=key)
api = Client(headers={"Authorization": f"Bearer {key.getvalue().strip()}"})

# Celery's default pool, which forks, and its default queue beside Bide's.
worker = subprocess.Popen([Path(sys.executable).with_name("celery"), "-A", "config", "worker", "-c", "2"])
restock.delay()
eventually(Order.objects.exists)

with suppress(ZeroDivisionError), transaction.atomic():
    bide.start(fulfil, {"order": Order.objects.create().id})
    raise ZeroDivisionError
with transaction.atomic():
    order = Order.objects.create()
    run = bide.start(fulfil, {"order": order.id})
assert [item["id"] for item in api.get("/api/v1/runs").json()["items"]] == [str(run.id)]

[task] = eventually(lambda: api.get("/api/v1/human-tasks?filter=open").json()["items"])
browser = Client()
browser.force_login(Clerk.objects.get())
assert f"Ship order {order.id}?" in browser.get("/inbox/").text
assert browser.get(f"/inbox/{task['id']}/").status_code == 200
api.post(f"/api/v1/human-tasks/{task['id']}/complete", {"outcome": "approved"}, "application/json")
assert run.result(120) == 1
order.refresh_from_db()
assert order.shipped_by == "ann@shop.example"
assert api.post("/api/v1/runs", {"flow": "fulfil", "input": {"order": 1}}, "application/json").json()["id"]

Clerk.objects.update(is_superuser=True)
pages = [reverse("admin:index"), reverse("admin:recovery_run_change", args=[run.id]), "/metrics", "/readyz"]
for model in admin.site._registry:
    pages.append(reverse(f"admin:{model._meta.app_label}_{model._meta.model_name}_changelist") + "?q=ann")
for page in pages:
    assert browser.get(page, follow=True).status_code == 200, page
eventually(lambda: not subprocess.run([Path(sys.executable).with_name("bide"), "check-worker"]).returncode)

assert "allauth" not in sys.modules
print("Bide came from", Path(bide.__file__).parents[1])
