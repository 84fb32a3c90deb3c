"""A browser on the admin, with a row of every kind and the longest names. Each step can be undone."""

import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from datetime import date, timedelta
from socketserver import ThreadingMixIn
from urllib.parse import urljoin, urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

from django.apps import apps
from django.core.handlers.wsgi import WSGIHandler
from django.core.signals import request_finished, request_started
from django.db import close_old_connections, connections
from django.urls import resolve
from django.utils import timezone

import bide
from engagement.models import Endpoint, Message, Rule, Send
from humantasks.agents.profiles import Rules, save_profile
from humantasks.models import Absence, SlackAccount
from recovery.control.concurrency import control_flow
from recovery.control.schedules.lifecycle import save_schedule
from recovery.models import Deadline
from recovery.runners.models import Launch
from sync.models import Repository
from tests.recovery.transfers.world import CONSENT
from tests.support.api import person

LONG = "long" * 50


def add_rows(estate, flows):
    """Enough for every operation to be offered on some row."""
    estate.transfers.unknown(CONSENT, name=f"{LONG}.pdf")
    Repository.objects.create(name=LONG[:64], url=f"https://example.com/{LONG}.git", enabled=False)
    named = person(LONG[:150], "admin", [LONG[:150]], email=f"{LONG[:60]}@example.com")

    @bide.step(name=LONG, retries=0)
    def step():
        raise ValueError(LONG)

    waits = bide.flow(name=LONG)(lambda: bide.ask(LONG, to=f"group:{LONG[:150]}").outcome)
    flows.start(waits, key=LONG, labels={LONG[:60]: LONG})
    flows.start(bide.flow(name=LONG.upper())(lambda: step()))
    bide.signal(LONG)
    later = timezone.now() + timedelta(hours=1)
    Message.objects.filter(id=Message.objects.filter(state="sent").latest("id").id).update(
        state="scheduled", due_at=later, attempts=1
    )
    ended = {"wait_id": estate.ids["call"], "state": "failed", "keep_until": later}
    Launch.objects.create(run_id=estate.ids["failed"], sandbox="local", argv=[LONG], **ended)
    control_flow("default", LONG, paused=False, concurrency=5)
    save_schedule("default", LONG, flow=LONG, cron="0 9 * * *", input="{}")
    Endpoint.objects.create(name=LONG[:64], url="http://127.0.0.1:9/hook")
    Rule.objects.create(name=LONG, event="order.paid", recipients="ops@example.com", subject=LONG)
    Send.objects.create(channel="email", recipient="o***@example.com", status="sent", rule_name=LONG)
    save_profile("default", LONG[:64], Rules(), by=named.username)
    SlackAccount.objects.create(user=named, member_id="U012345678")
    away = {"first_day": date(2020, 1, 1), "last_day": date(2100, 1, 1)}
    Absence.objects.create(user=named, substitute=estate.people["member"], **away)


class _Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class _Quiet(WSGIRequestHandler):
    def log_message(self, *args):
        pass


@contextmanager
def serving():
    """Serve the site on the test's own connection, so that a savepoint undoes what the browser did."""
    shared, handler, turn = connections["default"], WSGIHandler(), threading.Lock()

    def site(environ, start_response):
        with turn:
            connections["default"] = shared
            response = handler(environ, start_response)
            try:
                return list(response)
            finally:
                response.close()

    shared.inc_thread_sharing()
    for signal in (request_started, request_finished):
        signal.disconnect(close_old_connections)
    try:
        with make_server("127.0.0.1", 0, site, _Server, _Quiet) as server:
            threading.Thread(target=server.serve_forever, daemon=True).start()
            yield f"http://127.0.0.1:{server.server_port}", turn
            server.shutdown()
    finally:
        for signal in (request_started, request_finished):
            signal.connect(close_old_connections)
        shared.dec_thread_sharing()


def name_of(url):
    """Such as `recovery_run_changelist`, or `recovery_run_operate/cancel`."""
    match = resolve(urlsplit(url).path)
    return "/".join(filter(None, [match.url_name or "index", match.kwargs.get("name")]))


def crawl(client, rows):
    """The pages that links lead to, by name. Only `rows` pages of a kind are opened, and with no query."""
    found, waiting, seen = defaultdict(list), ["/admin/"], {"/admin/", "/admin/logout/"}
    while waiting:
        if len(found[name := name_of(url := waiting.pop(0))]) >= rows:
            continue
        answer = client.get(url)
        assert answer.status_code in (200, 302), url
        if answer.status_code == 200 and not answer.streaming:
            found[name].append(url)
            written = re.findall(r'href="((?:/admin|\.\.)/[^"?#]*)', answer.text)
            links = dict.fromkeys(urljoin(url, link) for link in written)
            waiting += [link for link in links if link not in seen]
            seen.update(links)
    return {name: urls for name, urls in found.items() if urls}


def everything():
    """Every row, but for what any request may write."""
    passing = {"sessions.Session", "recovery.Count", "recovery.LoginCount", "recovery.FormSubmission"}
    models = [model for model in apps.get_models() if model._meta.label not in passing]
    rows = {model: model._base_manager.all() for model in models}
    rows[Deadline] = rows[Deadline].exclude(kind="form.forget")
    return {model: sorted(map(str, some.values_list())) for model, some in rows.items()}
