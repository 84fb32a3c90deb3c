"""A file as a value: saving, reading, and references that are not true."""

import hashlib
import io
import subprocess
import sys
import tracemalloc
from dataclasses import asdict, replace

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from pydantic import BaseModel

import bide
from bide import File
from recovery.models import Run, SavedFile, Workspace

pytestmark = pytest.mark.django_db
MIB = 2**20


class Bundle(BaseModel):
    pages: list[File]
    cover: File | None = None


def read(file, **options):
    with file.open(**options) as opened:
        return opened.read()


@bide.step(retries=0)
def text_of(file: File) -> str:
    return read(file).decode()


def test_files_pass_through_inputs_steps_children_and_results(flows, stored):
    @bide.step
    def split(file: File) -> Bundle:
        return Bundle(pages=[File.save(f"{n}.txt", line) for n, line in enumerate(read(file).split())])

    @bide.flow
    def last_page(bundle: Bundle) -> File:
        return bundle.pages[-1]

    @bide.flow(strict=True)
    def book(file: File) -> Bundle:
        bundle = split(file)
        bide.sleep("3d")
        assert text_of(bundle.pages[0]) == "one"
        return Bundle(pages=bundle.pages, cover=bide.child(last_page, {"bundle": bundle}))

    run = flows.start(book, {"file": File.save("book.txt", "one two")})
    flows.advance("4d")
    cover = run.result.cover
    assert (cover.name, cover.size, cover.sha256) == ("1.txt", 3, hashlib.sha256(b"two").hexdigest())
    assert (read(cover), cover == run.result.pages[1], len(stored()), run.warnings) == (b"two", True, 3, [])


def test_every_kind_of_content_gives_the_same_bytes(tmp_path):
    data = "é\r\n\x00".encode()
    (path := tmp_path / "given").write_bytes(data)
    (written := io.BytesIO()).write(data)
    kinds = [
        data,
        bytearray(data),
        memoryview(data),
        data.decode(),
        path,
        written,
        iter([data[:1], b"", data[1:]]),
    ]
    assert {read(File.save("a", content)) for content in [*kinds, File.save("b", data)]} == {data}
    assert read(File.save("empty", b"")) == b""


@pytest.mark.parametrize(
    "name, content, cause",
    [
        *[(name, b"x", "no folder") for name in ("../a", "C:\\a.txt", "a\r\nb", "..")],
        ("", b"x", "cannot be empty"),
        ("a" * 256, b"x", "at most 255"),
        ("a", {"rows": 1}, "not dict"),
        ("a", [1, 2], "not int"),
        ("a", b"x" * 1025, "over the limit of 1.0 KiB"),
        ("a", iter(lambda: b"endless", None), "over the limit"),
    ],
    ids=lambda value: repr(value)[:12],
)
def test_bad_input_is_refused_and_stores_nothing(settings, stored, name, content, cause):
    settings.BIDE_MAX_FILE = "1KiB"
    with pytest.raises(bide.Invalid, match=cause):
        File.save(name, content)
    assert not stored() and not SavedFile.objects.exists()


def test_a_large_file_is_never_in_memory():
    File.save("warm-up", b"").open().close()
    tracemalloc.start()
    try:
        with File.save("large", (bytes(MIB) for _ in range(64))).open() as opened:
            size = sum(map(len, iter(lambda: opened.read(MIB), b"")))
        assert size == 64 * MIB and tracemalloc.get_traced_memory()[1] < 8 * MIB
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("now", [b"pay 900", b"pay 1", b"pay 1000", b"", None])
def test_altered_bytes_raise_before_any_is_read(stored, now):
    file = File.save("order", b"pay 100")
    stored()[0].unlink() if now is None else stored()[0].write_bytes(now)
    with pytest.raises(bide.FileAltered, match="order"):
        file.open()


@pytest.mark.parametrize("change", [{"name": "x"}, {"size": 1}, {"sha256": "0" * 64}, {"id": "../\x00"}])
def test_a_changed_reference_opens_nothing(change):
    with pytest.raises(bide.NotFound):
        replace(File.save("a", b"data"), **change).open()


def test_another_workspaces_file_is_refused_as_an_input_and_in_a_signal(flows, api):
    Workspace.objects.create(name="other")
    theirs = File.save("salaries", b"secret", workspace="other")

    @bide.flow
    def peek(files: list[File]) -> str:
        return text_of(File(**bide.receive("file")))

    refused = api("ann").post("/runs", {"flow": "peek", "input": {"files": [asdict(theirs)]}})
    assert (refused.status_code, Run.objects.count()) == (422, 0) and "has no file" in refused.text
    run = flows.start(peek, {"files": []})
    flows.signal("file", theirs)
    assert run.status == "failed" and "has no file" in run.reason
    assert read(theirs, workspace="other") == b"secret"
    assert not SavedFile.objects.get().uses.exists()


def test_a_flows_body_is_told_to_use_a_step(flows, stored):
    @bide.flow
    def saves():
        File.save("a", b"x")

    @bide.flow
    async def awaits():
        await File.save.aio("a", b"x")

    @bide.flow
    def opens(file: File):
        file.open()

    assert all("Call it in a @bide.step" in flows.start(flow).reason for flow in (saves, awaits))
    assert not stored()
    assert "Pass the file to a @bide.step" in flows.start(opens, {"file": File.save("a", b"x")}).reason


@pytest.mark.django_db(transaction=True)
def test_async_steps_use_the_twins(flows):
    @bide.step(retries=0)
    async def double(file: File) -> File:
        with await file.open.aio() as opened:
            return await File.save.aio("twice", opened.read() * 2)

    @bide.flow
    async def doubles(file: File) -> File:
        return await double.aio(file)

    assert read(flows.start(doubles, {"file": File.save("once", b"ab")}).result) == b"abab"


def test_a_large_value_is_pointed_to_files():
    with pytest.raises(bide.Invalid, match=r"bide\.File\.save"):
        bide.signal("go", "x" * 2 * MIB)


def test_a_run_without_a_file_asks_nothing_about_files(flows):
    with CaptureQueriesContext(connection) as queries:
        assert flows.start(bide.flow(name="plain")(lambda: bide.now().year)).result
    assert len(queries) and not [query for query in queries if "_file" in query["sql"]]


def test_it_is_used_before_django_is_set_up():
    script = (
        "import bide, pydantic, django.apps\n"
        "class Form(pydantic.BaseModel): file: bide.File\n"
        "assert bide.File.save.aio and not django.apps.apps.models_ready"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
