"""What a launch saves about itself: what was asked for, and how far its preparation has come."""

from datetime import timedelta
from enum import StrEnum
from typing import Self

from pydantic import BaseModel, ValidationError

from recovery.encryption import decrypt, encrypt
from recovery.runners.models import Launch
from recovery.runners.public import GitRevision


class LaunchRequest(BaseModel):
    """The arguments that may hold secrets, or that only a worker needs."""

    source: GitRevision | str | None
    env: dict[str, str]
    files: list[str]
    timeout: timedelta | None

    def encrypted(self) -> str:
        return encrypt(self.model_dump_json())

    @classmethod
    def of(cls, launch: Launch) -> Self:
        return cls.model_validate_json(decrypt(launch.request))


class BootstrapStage(StrEnum):
    ROOT = "root"
    SNAPSHOT = "snapshot"
    PACK = "pack"
    VERIFY = "verify"
    STAGE = "stage"
    READY = "ready"


class Preparation(BaseModel):
    """A bootstrap's progress. Its `token` is the fence of its claim, whose expiry is its deadline."""

    stage: BootstrapStage
    token: int | None = None
    commit: str | None = None
    digest: str | None = None

    @classmethod
    def of(cls, launch: Launch) -> Self | None:
        """The launch's saved record, or None if that is missing or invalid."""
        try:
            return cls.model_validate(launch.preparation)
        except ValidationError:
            return None


def begin_preparation(launch: Launch) -> None:
    """Reset the record for the claim just taken. A commit that an earlier preparation chose is kept."""
    earlier = Preparation.of(launch)
    commit = earlier.commit if earlier else None
    launch.preparation = Preparation(
        stage=BootstrapStage.ROOT, token=launch.fence, commit=commit
    ).model_dump()
