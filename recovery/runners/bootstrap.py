"""Preparing a launch: create its durable root, send its source in saved stages, and start its runner."""

import dataclasses
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from recovery.base.transactions import transition
from recovery.claims.claim import Claim
from recovery.runners import sources
from recovery.runners.claims import lock_claimed, stop_if_draining
from recovery.runners.evidence import apply_verdict
from recovery.runners.messages import Liveness, Observation
from recovery.runners.models import Launch
from recovery.runners.public import GitRevision
from recovery.runners.records import BootstrapStage, LaunchRequest, Preparation
from recovery.runners.sandbox_client import call, observe
from recovery.runners.sandboxes import find_sandbox
from recovery.runners.spawner import StartOrder, record_start, spawn

CHUNK_BYTES = 16 * 1024 * 1024  # one call each, so that a drain need not wait for a whole upload


def prepare(launch: Launch, claim: Claim) -> None:
    """Prepare a launch and start it. `begin_preparation` was saved in the claim's transaction."""
    record, source = Preparation.model_validate(launch.preparation), LaunchRequest.of(launch).source

    def enter(stage: BootstrapStage) -> None:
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
            enter(BootstrapStage.SNAPSHOT)
            snapshot.mkdir()
            if isinstance(source, GitRevision):
                pinned = dataclasses.replace(source, revision=record.commit or source.revision)
                record.commit = sources.check_out(pinned, snapshot, stop_if_draining)
            else:
                sources.copy_folder(source, snapshot, find_sandbox(launch.sandbox).folder, stop_if_draining)
            enter(BootstrapStage.PACK)
            record.digest = sources.pack(snapshot, archive, stop_if_draining)
            enter(BootstrapStage.VERIFY)
            _upload(launch, archive)
            call(launch, "verify", digest=record.digest)
            enter(BootstrapStage.STAGE)
            call(launch, "unpack")
    enter(BootstrapStage.READY)
    launch, order = _record_start(claim)
    spawn(launch, claim, order)


def _upload(launch: Launch, archive: Path) -> None:
    with archive.open("rb") as file:
        while chunk := file.read(CHUNK_BYTES):
            stop_if_draining()
            call(launch, "upload", chunk, offset=file.tell() - len(chunk))


@transition
def _save(claim: Claim, record: Preparation) -> None:
    launch = lock_claimed(claim)
    launch.preparation = record.model_dump()
    launch.save()


@transition
def _record_start(claim: Claim) -> tuple[Launch, StartOrder]:
    launch = lock_claimed(claim)
    return launch, record_start(launch, claim)


@transition
def _block(claim: Claim, found: Observation) -> None:
    """Block a launch whose sandbox shows a runner. No attempt is counted, so it cannot be its own."""
    apply_verdict(lock_claimed(claim), claim, found)


@contextmanager
def _scratch(launch: Launch) -> Iterator[Path]:
    remove_scratch(launch)
    prefix = f"bide-source-{launch.id}.{launch.fence}."
    # An abandoned copy may still be writing. The next reconcile removes what it leaves.
    with tempfile.TemporaryDirectory(prefix=prefix, ignore_cleanup_errors=True) as folder:
        yield Path(folder)


def remove_scratch(launch: Launch) -> None:
    """Remove the temporary folders that killed workers left on this machine under earlier claims."""
    for folder in Path(tempfile.gettempdir()).glob(f"bide-source-{launch.id}.*"):
        if int(folder.name.split(".")[1]) < launch.fence:
            shutil.rmtree(folder, ignore_errors=True)
