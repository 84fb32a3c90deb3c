"""An operator, who resolves recovery actions over HTTP from the stand-ins' ledgers while faults go on."""

import time
from dataclasses import dataclass

from tests.chaos.provider import label_of
from tests.support.ledger import ledger

NAME = "olga"
_IN_TRANSIT = 2  # seconds in which a request that a worker had begun can still arrive


@dataclass(frozen=True)
class Decision:
    action: str
    job: str
    resolution: str
    status: int
    reply: dict


class Operator:
    def __init__(self, client, outside, fleet):
        self.client, self.outside, self.fleet = client, outside, fleet
        self.decisions, self.idle = [], True
        self._first_seen, self._left = {}, set()

    def look(self):
        actions = self._get("/recovery-actions?limit=200")["items"]
        todo = [one for one in actions if hasattr(self, one["kind"]) and one["id"] not in self._left]
        self.idle = not todo
        for action in todo:
            # A worker that is stopped may yet make its call, so until then an empty ledger proves nothing.
            since = max(self._first_seen.setdefault(action["id"], time.time()), self.fleet.stopped_until)
            if time.time() > since + _IN_TRANSIT:
                self._decide(action)

    def _decide(self, action):
        run = self._get(f"/runs/{action['run_id']}") if action["run_id"] else {"input": {"job": ""}}
        job = run["input"]["job"]
        if choice := getattr(self, action["kind"])(action, job, run):
            body = {"version": action["version"], "resolution": choice[0], "result": choice[1]}
            reply = self.client.ask("POST", f"/recovery-actions/{action['id']}/resolve", NAME, body)
            self.decisions.append(Decision(action["id"], job, choice[0], reply.status_code, reply.json()))

    def _get(self, path):
        return self.client.get(path, NAME)

    def _leave(self, action):
        self._left.add(action["id"])

    # Each of these is named for a kind of action. It returns a resolution and its result, if it can yet.

    def unknown_effect(self, action, job, run):
        calls = self._get(f"/runs/{run['id']}/calls")["items"]
        (effect,) = (call for call in calls if call["id"] == action["subject"])
        if effect["state"] != "unknown":  # resolving it would hide that from the checker
            return self._leave(action)
        receipt = self.outside.provider.receipt_of(job, label_of(effect["name"], run["input"]))
        return ("happened", receipt) if receipt else ("not_happened", None)

    def contradicted_effect(self, action, job, run):
        return "acknowledge", None

    def unknown_send(self, action, job, run):
        if not job.startswith("notification"):  # of other messages the ledgers keep no id
            return self._leave(action)
        arrived = b" ".join(self.outside.mail.raw).decode().replace("-", "")
        return "arrived" if action["subject"].replace("-", "") in arrived else "resend", None

    def unknown_transfer(self, action, job, run):
        if "delivered" not in action["resolutions"]:
            return "cancel", None
        return "delivered" if self.outside.teams.of("file_info", job) else "retry", None

    def ambiguous_remote_recovery_evidence(self, action, job, run):
        if ledger.count(f"finished {job}"):
            return "record_result", {"exit_code": 0, "output": f"{job}\n"}
        return None if ledger.count(f"launched {job}") else ("restart", None)
