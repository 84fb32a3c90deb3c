"""The bootstrap: the durable root, then the working folder in saved stages, then the first start."""

import dataclasses
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from recovery.base.transactions import transition
from recovery.claims.claim import Claim
from recovery.runners import sources
from recovery.runners.claims import held, stop_if_draining
from recovery.runners.evidence import apply_verdict
from recovery.runners.messages import Liveness, Observation
from recovery.runners.models import Launch
from recovery.runners.public import GitRevision
from recovery.runners.records import Preparation, Request, Stage
from recovery.runners.sandbox_client import call, observe
from recovery.runners.sandboxes import find_sandbox
from recovery.runners.spawner import Order, record_start, spawn

CHUNK_BYTES = 16 * 1024 * 1024  # one call each, so that a drain need not wait for a whole upload


def prepare(launch: Launch, claim: Claim) -> None:
    """The claim's transaction saved a record at the first stage."""
    record, source = Preparation.model_validate(launch.preparation), Request.of(launch).source

    def enter(stage: Stage) -> None:
        stop_if_draining()
        record.stage = stage
        _save(claim, record)

    found = observe(launch, "create")
    if found.runner != Liveness.ABSENT or found.traces:
        _block(claim, found)
        return
    if source is not None:
        with _scratch(launch) as scratch:
            snapshot, archive = scratch / "snapshot", scratch / "source.tar.gz"
            enter(Stage.SNAPSHOT)
            snapshot.mkdir()
            if isinstance(source, GitRevision):
                pinned = dataclasses.replace(source, revision=record.commit or source.revision)
                record.commit = sources.check_out(pinned, snapshot, stop_if_draining)
            else:
                sources.copy_folder(source, snapshot, find_sandbox(launch.sandbox).folder, stop_if_draining)
            enter(Stage.PACK)
            record.digest = sources.pack(snapshot, archive, stop_if_draining)
            enter(Stage.VERIFY)
            _upload(launch, archive)
            call(launch, "verify", digest=record.digest)
            enter(Stage.STAGE)
            call(launch, "unpack")
    enter(Stage.READY)
    launch, order = _take_charge(claim)
    spawn(launch, claim, order)


def _upload(launch: Launch, archive: Path) -> None:
    with archive.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            stop_if_draining()
            call(launch, "upload", chunk, offset=file.tell() - len(chunk))


@transition
def _save(claim: Claim, record: Preparation) -> None:
    launch = held(claim)
    launch.preparation = record.model_dump()
    launch.save()


@transition
def _take_charge(claim: Claim) -> tuple[Launch, Order]:
    launch = held(claim)
    return launch, record_start(launch, claim)


@transition
def _block(claim: Claim, found: Observation) -> None:
    """With no attempt counted, no runner can be this launch's own, so the verdict is to block."""
    apply_verdict(held(claim), claim, found)


@contextmanager
def _scratch(launch: Launch) -> Iterator[Path]:
    remove_scratch(launch)
    prefix = f"bide-source-{launch.id}.{launch.fence}."
    # A copy that was left behind may still be writing. The next visit removes what it leaves.
    with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def remove_scratch(launch: Launch) -> None:
    """What earlier visits left on this machine when their worker was killed."""
    for folder in Path(tempfile.gettempdir()).glob(f"bide-source-{launch.id}.*"):
        if int(folder.name.split(".")[1]) < launch.fence:
            shutil.rmtree(folder, ignore_errors=True)
