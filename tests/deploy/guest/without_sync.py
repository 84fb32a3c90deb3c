"""Run by test_host_admin.py, beside a `sync` package that raises when it is imported."""

import io
import sys

import django

django.setup()

from django.contrib.auth.models import User  # noqa: E402
from django.core.management import call_command  # noqa: E402
from django.test import Client  # noqa: E402

import bide  # noqa: E402
from bide import *  # noqa: E402, F403
from bide.testing import *  # noqa: E402, F403

call_command("migrate", verbosity=0, skip_checks=False)
call_command("check", fail_level="WARNING")
for command in ("doctor", "prune", "check-flows", "reencrypt"):
    call_command("bide", command)
client = Client()
client.force_login(User.objects.create_superuser("root"))
dashboard = client.get("/ops/bide/").text
assert "Outbox" in dashboard
assert "Repositories" not in dashboard
assert client.get("/ops/bide/engagement/retention/").status_code == 200
paths = client.get("/api/openapi.json").json()["paths"]
assert "/api/v1/runs" in paths
assert not [path for path in paths if "repositories" in path]
call_command("apikey", "root", "--role=admin", stdout=(key := io.StringIO()))
api = Client(headers={"Authorization": f"Bearer {key.getvalue().strip()}"})
assert api.get("/metrics").status_code == 200
assert api.get("/readyz").status_code == 200

from bide.mcp import server, tools  # noqa: E402

assert "search" not in [tool.__name__ for tool in tools.READ]
server.make_app()
for call in (bide.search, bide.indexed, bide.search.aio):
    try:
        call("refunds")
    except bide.Misuse as error:
        print(error)
assert "sync" not in sys.modules
