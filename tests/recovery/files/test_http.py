"""Uploads and downloads: over the API, from a run's page, and through real processes to S3."""

import hashlib
from urllib.parse import quote

import httpx
import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.test import Client
from pydantic import BaseModel

import bide
from bide import File
from recovery.auth import visibility
from recovery.models import Call, Run
from tests.support.api import person
from tests.support.ledger import eventually
from tests.support.s3 import BUCKET, s3_server

NAME = '<img src=x onerror=alert(1)>; "naïve" 報告.html'


def upload(client, content=b"figures", **form):
    return client.client.post("/api/v1/files", {"file": SimpleUploadedFile("q3.txt", content), **form})


@pytest.fixture
def echo():
    @bide.flow
    def echoes(file: File) -> File:
        return file

    return echoes


def browser(user):
    client = Client()
    client.force_login(user)
    return client


def test_an_upload_is_an_input_and_a_result_is_downloaded(flows, api, echo):
    ann, viewer = api("ann"), api("vi", role="viewer")
    file = upload(ann, name=NAME).json()
    assert (ann.get(f"/files/{file['id']}").status_code, viewer.get(f"/files/{file['id']}").status_code) == (
        200,
        404,
    )
    run = ann.post("/runs", {"flow": "echoes", "input": {"file": file}}).json()
    flows.settle()
    assert viewer.get(f"/runs/{run['id']}").json()["result"] == file
    answer = viewer.get(f"/files/{file['id']}")
    assert (answer.getvalue(), answer["Content-Type"]) == (b"figures", "application/octet-stream")
    assert answer["Content-Disposition"] == f"attachment; filename*=utf-8''{quote(NAME)}"
    assert api("root", workspace="other", superuser=True).get(f"/files/{file['id']}").status_code == 404


def test_bad_uploads_and_altered_downloads_name_their_cause(api, settings, stored):
    settings.BIDE_MAX_FILE, ann = "1KiB", api("ann")
    assert (upload(ann, b"x" * 2000).status_code, upload(ann, name="a/b").status_code) == (413, 422)
    assert ann.post("/files").json()["errors"][0]["field"] == "file"
    file = upload(ann).json()
    stored()[0].write_bytes(b"FIGURES")
    assert ann.get(f"/files/{file['id']}").json()["code"] == "file_altered"


def test_the_runs_page_links_its_files_and_no_others(flows, echo, stored):
    file, other = File.save(NAME, b"figures"), File.save("other", b"x")
    page = f"/admin/recovery/run/{flows.start(echo, {'file': file}).id}"
    admin = browser(person("root", "admin"))
    text = admin.get(f"{page}/change/").text
    assert f"{page}/files/{file.id}/" in text and "<img src=x" not in text
    assert admin.get(f"{page}/files/{file.id}/").getvalue() == b"figures"
    assert admin.get(f"{page}/files/{other.id}/").status_code == 404
    assert (
        browser(person("out", "admin", workspace="other")).get(f"{page}/files/{file.id}/").status_code == 404
    )
    for path in stored():
        path.write_bytes(b"")
    assert "no longer matches its digest" in admin.get(f"{page}/files/{file.id}/", follow=True).text


def test_a_file_is_withheld_with_its_runs_values(flows, api, echo, monkeypatch):
    monkeypatch.setitem(visibility.OF_RUNS, "echoes", lambda user, run: user.username == "ann")
    file = File.save("private.txt", b"x")
    page = f"/admin/recovery/run/{flows.start(echo, {'file': file}).id}"
    bo = api("bo", role="admin")
    assert [client.get(f"/files/{file.id}").status_code for client in (api("ann"), bo)] == [200, 404]
    assert "private.txt" not in browser(bo.user).get(f"{page}/change/").text
    assert browser(bo.user).get(f"{page}/files/{file.id}/").status_code == 404


def test_a_file_in_an_answer_is_for_the_tasks_readers(flows, api):
    class Form(BaseModel):
        receipt: str

    ann, bo, file = api("ann"), api("bo"), File.save("a", b"x")
    run = flows.start(bide.flow(name="asks")(lambda: bide.ask("Paid?", to="user:ann", form=Form).outcome))
    flows.approve(run.task, by="ann", values={"receipt": file.id})
    assert file.id in Call.objects.get(kind="approval").result
    assert [client.get(f"/files/{file.id}").status_code for client in (ann, bo)] == [200, 404]


def peak_memory(process):
    with open(f"/proc/{process.pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def test_a_large_file_goes_through_real_processes_and_s3(cluster, tmp_path, stored):
    size, flows = 200 * 2**20, "tests.recovery.files.worker_flows"
    (folder := tmp_path / "s3").mkdir()
    (large := tmp_path / "large.txt").write_bytes(b"a" * size)
    with s3_server(folder) as (environment, s3):
        environment |= {"BIDE_FILES_BUCKET": BUCKET}
        processes = [cluster.worker(flows, **environment), cluster.web(flows, **environment)]
        url = processes[1].url
        web = httpx.Client(
            base_url=f"{url}/api/v1", headers={"Authorization": f"Bearer {person('ann').key}"}, timeout=90
        )

        def converted(content):
            file = web.post("/files", files={"file": ("large.txt", content)}).json()
            run = web.post("/runs", json={"flow": "convert", "input": {"file": file}}).json()
            result, hashed = web.get(f"/runs/{run['id']}?wait=60").json()["result"], hashlib.sha256()
            with web.stream("GET", f"/files/{result['id']}") as answer:
                for block in answer.iter_bytes():
                    hashed.update(block)
            assert hashed.hexdigest() == result["sha256"]
            return result

        small = converted(b"a")
        peaks = {process: peak_memory(process) for process in processes}
        with large.open("rb") as content:
            assert converted(content)["sha256"] == hashlib.sha256(b"A" * size).hexdigest()
        growth = [peak_memory(process) - peak for process, peak in peaks.items()]
        assert max(growth) < size / 2, growth

        assert s3.list_objects_v2(Bucket=BUCKET)["KeyCount"] == 4 and not stored()
        s3.put_object(Bucket=BUCKET, Key=f"bide/files/{small['id']}", Body=b"B")
        assert "no longer matches" in web.get(f"/files/{small['id']}").json()["detail"]
        s3.delete_object(Bucket=BUCKET, Key=f"bide/files/{small['id']}")
        assert "is missing" in web.get(f"/files/{small['id']}").json()["detail"]
        Run.objects.all().delete()
        eventually(lambda: not s3.list_objects_v2(Bucket=BUCKET).get("Contents"))
