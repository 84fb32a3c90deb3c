"""The ledgers and the database's rows as plain data, which is all that the checker reads."""

import io
import json
from collections import defaultdict
from datetime import datetime
from types import SimpleNamespace
from uuid import UUID

from django.apps import apps
from django.contrib.auth.models import Group
from django.core.management import CommandError, call_command
from django.db import connection, transaction

from recovery.models import Deadline, RecoveryAction, Run
from tests.chaos.neighbour_flows import NOISY
from tests.support.ledger import ledger

_TABLES = {
    "runs": "recovery.Run",
    "calls": "recovery.Call",
    "segments": "recovery.Segment",
    "receipts": "recovery.Receipt",
    "actions": "recovery.RecoveryAction",
    "notes": "recovery.Evidence",
    "publications": "recovery.Publication",
    "transfers": "recovery.Transfer",
    "launches": "recovery.Launch",
    "messages": "engagement.Message",
    "tasks": "humantasks.Task",
    "streamed": "recovery.StreamEvent",
    "votes": "humantasks.Vote",
}
_THROUGH = {
    "recovery.StreamEvent": "run__",
    "recovery.Segment": "run__",
    "recovery.Transfer": "publication__",
    "humantasks.Vote": "wait__",
}


def _plain(value):
    if isinstance(value, datetime):
        return value.timestamp()
    return str(value) if isinstance(value, UUID) else value


def _rows(rows):
    rows = rows.order_by("pk").values()
    return [SimpleNamespace(**{name: _plain(value) for name, value in row.items()}) for row in rows]


def _innocent(label):
    model = apps.get_model(label)
    return _rows(model.objects.exclude(**{f"{_THROUGH.get(label, '')}workspace": NOISY}))


def _culprits():
    runs, open_actions = _rows(Run.objects.filter(workspace=NOISY)), defaultdict(list)
    for action in _rows(RecoveryAction.objects.filter(workspace=NOISY, state="open")):
        open_actions[action.run_id].append(action.kind)
    return [SimpleNamespace(**vars(run), actions=open_actions[run.id]) for run in runs]


@transaction.atomic
def _tables():
    """In one snapshot, since a run that was cut short still has its workers."""
    connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    tables = {name: _innocent(label) for name, label in _TABLES.items()}
    tables["booked"] = list(Group.objects.filter(name__startswith="booked ").values_list("name", flat=True))
    return tables | {"culprits": _culprits(), "deadlines": _rows(Deadline.objects.all())}


def _doctor():
    """Each line that it prints, but for its all-clear."""
    printed = io.StringIO()
    try:
        call_command("doctor", stdout=printed)
    except CommandError as error:
        print(error, file=printed)
    return [line for line in printed.getvalue().splitlines() if not line.startswith("All ")]


def gather(storm, max_delay):
    connection.close()  # PostgreSQL has crashed since it was opened
    outside, teams = storm.outside, storm.outside.teams
    return SimpleNamespace(
        **_tables(),
        seed=storm.seed,
        seconds=storm.clock.elapsed,
        max_delay=max_delay,
        jobs=storm.jobs,
        answered=storm.client.answered,
        provider=outside.provider.entries,
        mails=[str(mail["Message-ID"]) for mail in outside.mail.messages],
        webhooks=[(request.path[1:], request.headers["webhook-id"]) for request in outside.hooks.requests],
        cards=[(item.kind, item.name or json.dumps(item.attachment)) for item in teams.received],
        files=[(upload.name, bytes(upload.data)) for upload in teams.uploads.values()],
        refused_by_teams=teams.violations,
        launched=[entry.split()[1] for entry in ledger.entries if entry.startswith("launched ")],
        spells=storm.onlooker.spells,
        planned=storm.planned,
        struck=storm.faults.struck,
        cuts=storm.proxy.cuts,
        decisions=storm.operator.decisions,
        skews=storm.fleet.skews,
        died=storm.fleet.died,
        undrained=[member.process.name for member in storm.fleet.leaving],
        mishaps=storm.mishaps,
        quiet=storm.quiet,
        doctor=_doctor(),
    )
