"""A client that openapi-python-client makes from a web process's own document."""

import io
import os
import pkgutil
import subprocess
import sys
from datetime import timedelta
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import pytest

from tests.support.api import person
from tests.support.ledger import eventually
from tests.support.openapi import document

FLOWS = "config.demo.refund"


@pytest.fixture
def generated(cluster, tmp_path, monkeypatch):
    """Its models, a function for each route, and a client with an admin's key."""
    web = cluster.web(FLOWS, BIDE_FILES=tmp_path / "files")
    options = ["--meta", "none", "--fail-on-warning", "--output-path", tmp_path / "bide_client"]
    made = subprocess.run(
        [
            sys.executable,
            "-m",
            "openapi_python_client",
            "generate",
            "--url",
            f"{web.url}/api/openapi.json",
            *options,
        ],
        env=os.environ
        | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"},  # for ruff
        capture_output=True,
        text=True,
    )
    assert made.returncode == 0 and "warning" not in (made.stdout + made.stderr).lower(), made
    monkeypatch.syspath_prepend(tmp_path)
    found = pkgutil.walk_packages(import_module("bide_client.api").__path__, "bide_client.api.")
    routes = {one.name.rpartition(".")[2]: import_module(one.name) for one in found if not one.ispkg}
    assert set(routes) == {
        one["operationId"] for path in document()["paths"].values() for one in path.values()
    }
    key = person("fin", role="admin", groups=["finance"]).key
    connect = import_module("bide_client").AuthenticatedClient
    with connect(web.url, key, raise_on_unexpected_status=True, timeout=120) as client:
        yield import_module("bide_client.models"), SimpleNamespace(**routes), client
    for name in [name for name in sys.modules if name.startswith("bide_client")]:
        del sys.modules[name]


def test_the_refund_runs_through_a_generated_client(generated, cluster):
    models, routes, client = generated

    def call(name, *path, **options):
        return getattr(routes, name).sync(*path, client=client, **options)

    def refund(order):
        return call("start_run", body=models.StartIn.from_dict({"flow": "refund", "input": {"order": order}}))

    run = refund("A-17")
    assert run.status is models.RunStatus.QUEUED
    cluster.worker(FLOWS)
    eventually(lambda: call("list_tasks", run=run.id).items)
    (task,) = call("list_tasks", run=run.id).items
    assert task.title == "Refund 120.00 for A-17?"

    # A change sends only what it names.
    call("change_task", task.id, body=models.ChangeIn(priority="high"))
    assert call("change_task", task.id, body=models.ChangeIn(due="2h")).priority == "high"

    assert call("complete_task", task.id, body=models.AnswerIn(outcome="approved")).answered_by == "fin"
    ended = call("get_run", run.id, wait=60)
    assert (ended.status, ended.result) == (models.RunStatus.SUCCEEDED, "paid 120.00 for A-17")

    others = [refund("B-1").id, refund("B-2").id]
    tally = call("cancel_runs", body=models.RunSelection(ids=[*others, run.id]))
    assert list(tally.to_dict()["refused"]) == [str(run.id)]
    assert {one.id for one in call("list_runs", status=models.RunStatus.CANCELLED).items} == set(others)

    late = call("cancel_run", run.id)
    assert isinstance(late, models.Problem)
    assert (late.status, late.winner["status"]) == (409, "succeeded")
    assert call("get_run", uuid4()).code == "not_found"
    assert [error.field for error in call("list_runs", limit=0).errors] == ["limit"]

    # Bodies and replies that are not JSON.
    upload = import_module("bide_client.types").File(io.BytesIO(b"\x00\xff"), "receipt.bin")
    saved = call("upload_file", body=models.UploadFileMultiPartBodyParams(file=upload))
    assert call("download_file", saved.id).payload.read() == b"\x00\xff"
    asked = models.TaskIn("Check it", "group:finance", attachments=[models.File.from_dict(saved.to_dict())])
    assert call("create_task", body=asked).attachments[0].name == "receipt.bin"
    assert "Refund 120.00 for A-17?" in call(
        "export_decisions", since=str(run.created_at.date() - timedelta(1))
    )
    assert "event: end" in call("get_stream", run.id, "text")
