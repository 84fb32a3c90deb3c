"""A project's prefixes, its `/mcp`, its ASGI application, and the packages that it does not want."""

import asyncio
import re
import sys
import types
from urllib.parse import urlsplit

import django
import httpx
import pytest
from django.conf.urls.i18n import i18n_patterns
from django.contrib import admin
from django.core.checks import run_checks
from django.http import HttpResponse
from django.test.utils import override_script_prefix
from django.urls import include, path, reverse

import bide
from bide._local.processes import free_port
from recovery.base.links import public_url, public_url_of
from recovery.observability import link_checks
from recovery.runs.definitions import FLOWS

SITE = "https://shop.example"
UNWANTED = "allauth anymail boto3 dj_email_url django_celery_beat jwt mcp msal servestatic starlette uvicorn"
MCP = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}


@pytest.fixture
def urls(settings, monkeypatch):
    def use(*patterns):
        module = types.ModuleType(f"urls_{id(patterns)}")
        module.urlpatterns = [path("office/", admin.site.urls), *patterns]
        monkeypatch.setitem(sys.modules, module.__name__, module)
        settings.ROOT_URLCONF = module.__name__

    return use


@pytest.mark.parametrize("in_request", [False, True])
@pytest.mark.parametrize(
    ("stated", "forced", "mount", "root"),
    [
        ("", None, "", ""),
        ("", None, "bide/", ""),
        ("/bide", None, "bide/", ""),
        ("/a/b/", None, "a/b/", ""),
        ("", "/app", "", "/app"),
        ("/app", "/app/", "", "/app"),
        ("", "/app", "bide/", "/app"),
        ("/app", "/app", "bide/", "/app"),
        ("/bide", "/app", "bide/", "/app"),
        ("/app/bide", "/app", "bide/", "/app"),
        ("/app", None, "bide/", "/app"),
        ("/app/bide", None, "bide/", "/app"),
        ("/abide", None, "bide/", "/abide"),
        ("/bide", "/bide", "bide/", "/bide"),
        ("/a/bide", "/a/bide", "bide/", "/a/bide"),
    ],
)
def test_each_prefix_is_in_a_link_once(settings, urls, stated, forced, mount, root, in_request):
    urls(path(mount, include("bide.urls")))
    settings.BIDE_URL, settings.FORCE_SCRIPT_NAME = SITE + stated, forced
    with override_script_prefix(f"{root}/" if in_request else "/"):
        assert public_url("/inbox/") == f"{SITE}{root}/{mount}inbox/"
        assert public_url_of(reverse("inbox:list")) == f"{SITE}{root}/{mount}inbox/"
        assert public_url_of(reverse("admin:index")) == f"{SITE}{root}/office/"


def test_a_language_prefix_is_one_that_is_served(settings, urls):
    urls(*i18n_patterns(path("bide/", include("bide.urls"))))
    settings.BIDE_URL = SITE
    assert public_url("/inbox/") == f"{SITE}/en/bide/inbox/"


@pytest.mark.parametrize("forgotten", ["bide.W036", "bide.W037", "bide.W038"])
def test_check_explains_a_forgotten_line(urls, settings, flows, forgotten):
    for name in [name for name in FLOWS if not name.startswith("bide.")]:
        del FLOWS[name]
    urls(*([] if forgotten == "bide.W036" else [path("", include("bide.urls"))]))
    if forgotten != "bide.W037":
        settings.BIDE_URL = SITE
    if forgotten != "bide.W038":
        settings.BIDE_FLOWS = ["shop.flows"]
    said = {message.id for message in run_checks(tags=["bide"])}
    assert said & {"bide.W036", "bide.W037", "bide.W038"} == {forgotten}


def test_a_project_that_requires_login_keeps_only_the_inbox_behind_it(db, client, settings, urls):
    urls(path("bide/", include("bide.urls")))
    places = ["api/v1/runs", "api/v1/nowhere", "api/docs", "healthz", "metrics", "mailbox/", "answer/x"]
    places += ["callback/x", "slack/actions", "teams/messages", "unsubscribe/x/", "messages/x/"]

    def answers():
        replies = {place: client_of().get(f"/bide/{place}") for place in places}
        return {place: (reply.status_code, reply.get("Location")) for place, reply in replies.items()}

    client_of, settings.LOGIN_URL = type(client), "/accounts/login/"
    before = answers()
    settings.MIDDLEWARE = [*settings.MIDDLEWARE, "django.contrib.auth.middleware.LoginRequiredMiddleware"]
    assert answers() == before and before["api/v1/runs"][0] == 401
    assert client_of().get("/bide/inbox/login/")["Location"].startswith("/accounts/login/")


@pytest.mark.parametrize(("stated", "warnings"), [("", 1), ("/app", 0)])
def test_a_root_path_that_workers_cannot_know_is_logged_once(db, client, settings, caplog, stated, warnings):
    settings.BIDE_URL = SITE + stated
    link_checks._warn_once.cache_clear()
    with override_script_prefix("/app/"):
        client.get("/healthz")
        client.get("/healthz")
    assert sum("root path" in record.getMessage() for record in caplog.records) == warnings


@pytest.mark.parametrize(("address", "status"), [("/app/upload", 200), ("/app/bide/callback/x", 413)])
def test_the_limit_on_bodies_is_for_bides_routes_alone(settings, urls, address, status):
    urls(path("upload", lambda request: HttpResponse()), path("bide/", include("bide.urls")))
    settings.FORCE_SCRIPT_NAME = "/app"
    sent = []

    async def project(scope, receive, send):
        await send({"status": 200})

    async def send(message):
        sent.append(message)

    headers = [(b"content-length", b"9" * 12)]
    scope = {"type": "http", "method": "POST", "path": address, "query_string": b"", "headers": headers}
    asyncio.run(bide.wrap_asgi(project)(scope, None, send))
    assert sent[0]["status"] == status


@pytest.mark.slow
def test_a_project_runs_without_the_packages_that_it_does_not_want(shop):
    # Each attempt is noted, since code might catch the error and still cost the import where it works.
    shop.add(
        "sitecustomize.py",
        f"""
        import sys

        class Refuse:
            def find_spec(self, name, path=None, target=None):
                if name in {UNWANTED.split()}:
                    with open("imported", "a") as file:
                        print(name, file=file)
                    raise ModuleNotFoundError(name=name)

        sys.meta_path.insert(0, Refuse())
        """,
    )
    settings = shop.folder / "config/settings.py"
    settings.write_text(re.sub(r'.*"django_celery_beat".*\n', "", settings.read_text()))
    shop.add("config/urls.py", "urlpatterns += [path('', include('bide.mcp.urls'))]")
    shop.worker("-c1")
    shop.run("""
        from django.core.management import call_command
        from django.test import Client
        from shop.models import Clerk

        call_command("check")
        browser = Client()
        browser.force_login(Clerk.objects.create(email="ann@shop.example", is_staff=True, is_superuser=True))
        for page in ("/inbox/", "/backoffice/", "/api/openapi.json", "/readyz"):
            assert browser.get(page).status_code == 200, page
        bide.start(payments.delegate).result(120)
    """)
    noted = shop.folder / "imported"
    assert not noted.exists(), noted.read_text()
    assert shop.attempt("-c", "import mcp").returncode and noted.exists()


def mail_settings(folder):
    backend = "django.core.mail.backends.filebased.EmailBackend"
    if django.VERSION < (6, 1):
        return f"EMAIL_BACKEND, EMAIL_FILE_PATH = {backend!r}, {str(folder)!r}"
    mailer = {"BACKEND": backend, "OPTIONS": {"file_path": str(folder)}}
    return f"del EMAIL_BACKEND\nMAILERS = {{'default': {mailer}}}"


WSGI = """
    import sys
    from wsgiref.simple_server import make_server
    from django.core.wsgi import get_wsgi_application

    make_server("127.0.0.1", int(sys.argv[1]), get_wsgi_application()).serve_forever()
"""
ASGI = """
    import bide
    from django.core.asgi import get_asgi_application

    application = bide.wrap_asgi(get_asgi_application())
"""


@pytest.mark.slow
@pytest.mark.parametrize("server", ["wsgi", "asgi"])
def test_mailed_links_and_mcp_work_under_two_prefixes(shop, tmp_path, server):
    """The test plays a proxy that serves the project at /app, and strips that from each path."""
    port = free_port()
    origin = f"http://127.0.0.1:{port}"
    shop.configure(mail_settings(tmp_path / "mail"))
    shop.configure("ALLOWED_HOSTS = ['*']")
    shop.add(
        "config/urls.py",
        """
        urlpatterns = [one for one in urlpatterns if str(one.pattern)]
        urlpatterns += [path("bide/", include("bide.urls")), path("bide/", include("bide.mcp.urls"))]
        """,
    )
    if server == "wsgi":
        shop.configure(f"BIDE_URL, FORCE_SCRIPT_NAME = {origin!r}, '/app'")
        shop.add("serve.py", WSGI)
        shop.start("serve", str(port))
    else:
        shop.configure(f"BIDE_URL = '{origin}/app'")
        shop.add("serve.py", ASGI)
        shop.start("uvicorn", "serve:application", f"--port={port}", "--root-path=/app")
    shop.worker("-c2", "-Pthreads")
    key = shop.run("""
        from django.core.management import call_command
        call_command("apikey", "ann@shop.example", "--role=admin", "--group=warehouse")
        bide.start(flows.fulfil, {"order": 1})
    """)
    [key] = [line for line in key.splitlines() if re.fullmatch(r"\S{30,}", line)]

    def mailed():
        texts = (file.read_text().replace("=\n", "") for file in (tmp_path / "mail").glob("*"))
        return re.findall(r"http://127[^\s\"<>]+", "".join(texts))

    def is_up():
        try:
            return httpx.get(f"{origin}/bide/healthz", timeout=60).is_success
        except httpx.ConnectError:
            return False

    links = shop.wait_for(mailed)
    shop.wait_for(is_up)
    with httpx.Client(base_url=origin, timeout=60) as proxy:
        for link in links:
            assert link.startswith(f"{origin}/app/bide/")
            page = proxy.get(urlsplit(link).path.removeprefix("/app"))
            assert page.is_success or page.headers["Location"].startswith("/app/bide/inbox/login/?next=/app/")
        assert "/app/bide/api/v1/runs" in proxy.get("/bide/api/openapi.json").json()["paths"]

        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "list_tasks"}}
        signed = MCP | {"Authorization": f"Bearer {key}"}
        for _ in range(2):
            assert "Ship order 1?" in proxy.post("/bide/mcp", json=call, headers=signed).text, shop.logs()
        assert proxy.post("/bide/mcp", json=call, headers=MCP).status_code == 401
        foreign = signed | {"Origin": "https://other.example"}
        assert proxy.post("/bide/mcp", json=call, headers=foreign).status_code == 403
        assert proxy.get("/bide/mcp", headers=signed).status_code == 405

    async def with_the_sdks_client():
        import httpx2
        from mcp import Client
        from mcp.client.streamable_http import streamable_http_client

        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {key}"}, timeout=60)
        async with http, Client(streamable_http_client(f"{origin}/bide/mcp", http_client=http)) as client:
            return await client.call_tool("list_runs", {})

    assert asyncio.run(with_the_sdks_client()).structured_content["items"][0]["flow"] == "fulfil"
