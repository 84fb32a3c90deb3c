"""A primary that is killed, and a synchronous replica that is promoted."""

import subprocess
from contextlib import suppress

import httpx

from bide._local.services import temporary_postgres
from tests.deploy.test_database import FLOWS
from tests.support.api import person
from tests.support.ledger import eventually
from tests.support.replica import Pair, with_ports


def test_workers_and_web_follow_two_promotions(cluster, ledger):
    headers = {"Authorization": f"Bearer {person('ann').key}"}
    with temporary_postgres(fsync="off") as primary:
        dump = subprocess.check_output([primary.programs / "pg_dump", "-Fc", cluster.database_url])
        subprocess.run([primary.programs / "pg_restore", "-d", primary.url], input=dump, check=True)
        with Pair(primary, fsync="off") as pair:
            cluster.database_url = primary.url
            both = with_ports(primary.url, reversed(pair.ports))  # the replica comes first
            cluster.worker(FLOWS, DATABASE_URL=both, BIDE_WATCH_DATABASE_URL=both)
            web = cluster.web(FLOWS, DATABASE_URL=both)

            def ask(method, path, **body):
                def answered():
                    with suppress(httpx.TransportError):
                        url = f"{web.url}/api/v1{path}"
                        reply = httpx.request(method, url, json=body or None, headers=headers, timeout=90)
                        return reply.is_success and reply.json()

                return eventually(answered)

            for key in ("first", "second"):
                run = ask("POST", "/runs", flow="deploy_parked", key=key, input={"on": "a timer"})
                eventually(lambda id=run["id"]: ask("GET", f"/runs/{id}")["status"] == "waiting")
                pair.promote()
                cluster.database_url = pair.primary.url
                # Only a watcher that listens to the new primary hears of this.
                cluster.sql("UPDATE bide_call SET due_at = now(); UPDATE bide_deadline SET due_at = now()")
                assert ask("GET", f"/runs/{run['id']}?wait=60")["result"] == "after a timer"
            cluster.kill_all()
    assert ledger.entries == ["paid before a timer", "paid after a timer"] * 2
