"""One row of each kind that a route can name, all in the default workspace, and people of every role."""

from contextlib import contextmanager
from uuid import uuid4

from django.db import transaction
from django.test import Client

import bide
from engagement.models import Message
from recovery.models import Call, RecoveryAction
from recovery.runners.models import Launch
from tests.recovery.transfers.world import World
from tests.support.api import Api, person

# The last is an admin too, but of another workspace.
ROLES = ("anonymous", "viewer", "member", "admin", "outsider")


@contextmanager
def undone():
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


class Estate:
    def __init__(self, flows, teams):
        self.transfers = transfers = World(teams, flows)
        self.people = {role: person(role, role, ["finance"]) for role in ("viewer", "member", "admin")}
        self.people |= {"anonymous": None, "outsider": person("outsider", "admin", ["finance"], "other")}
        # Made once, since a new client loads every middleware again.
        self._keys = {role: Api(user).client for role, user in self.people.items()}
        self._browsers = {role: Client() for role in ROLES}
        transfers.sam = self.people["member"]
        member, admin = Api(self.people["member"]), Api(self.people["admin"])

        @bide.effect
        def estate_pay() -> None:
            raise TimeoutError

        @bide.step(retries=0)
        def estate_break() -> None:
            raise ValueError

        asking = flows.start(bide.flow(name="asks")(lambda: bide.ask("Go on?", to="group:finance").outcome))
        blocked = flows.start(bide.flow(name="pays")(lambda: estate_pay()))
        failed = flows.start(bide.flow(name="fails")(lambda: estate_break()))
        action = RecoveryAction.objects.get(run=blocked.id)
        proposal = member.post("/proposals", {"tool": "wire", "approvers": "group:finance"}).json()
        repository = admin.post("/repos", {"name": "docs", "url": teams.service_url + "docs.git"}).json()
        suppression = admin.post("/engagement/suppressions", {"address": "bo@example.com"}).json()
        file = bide.File.save("q3.txt", b"figures")
        flows.start(bide.flow(name="returns")(lambda: file))
        wait = asking.task.wait_id
        self.ids = {
            "run": asking.id,
            "failed": failed.id,
            "call": Call.objects.get(run=failed.id).id,
            "task": asking.task.id,
            "wait": wait,
            "file": file.id,
            "signal": bide.signal("unheard").id,
            "action": action.id,
            "proposal": proposal["id"],
            "repo": repository["id"],
            "suppression": suppression["address_hash"],
            "message": Message.objects.create(channel="email", stored="{}", state="failed").id,
            "transfer": transfers.open(),
            "launch": Launch.objects.create(
                run_id=asking.id, wait_id=wait, sandbox="local", argv=["true"]
            ).id,
        }
        self.ids = {name: str(id) for name, id in self.ids.items()}
        self.names = self.ids | {"plan": proposal["plan_hash"], "flow": "asks", "unknown": str(uuid4())}

    def with_key(self, role):
        return self._keys[role]

    def signed_in(self, role):
        client = self._browsers[role]
        client.cookies.clear()
        if self.people[role]:
            client.force_login(self.people[role])
        return client
