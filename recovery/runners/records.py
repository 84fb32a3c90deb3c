"""What a launch saves about itself: what was asked for, and how far its preparation has come."""

from datetime import timedelta
from enum import StrEnum
from typing import Self

from pydantic import BaseModel, ValidationError

from recovery.encryption import decrypt, encrypt
from recovery.runners.models import Launch
from recovery.runners.public import GitRevision


class Request(BaseModel):
    """The arguments that may hold secrets, or that only a worker needs."""

    source: GitRevision | str | None
    env: dict[str, str]
    files: list[str]
    timeout: timedelta | None

    def sealed(self) -> str:
        return encrypt(self.model_dump_json())

    @classmethod
    def of(cls, launch: Launch) -> Self:
        return cls.model_validate_json(decrypt(launch.request))


class Stage(StrEnum):
    ROOT = "root"
    SNAPSHOT = "snapshot"
    PACK = "pack"
    VERIFY = "verify"
    STAGE = "stage"
    READY = "ready"


class Preparation(BaseModel):
    """Its deadline is the expiry of the claim that it is made under, and its token is that claim's fence."""

    stage: Stage
    token: int | None = None
    commit: str | None = None
    digest: str | None = None

    @classmethod
    def of(cls, launch: Launch) -> Self | None:
        """None if the record is missing or invalid."""
        try:
            return cls.model_validate(launch.preparation)
        except ValidationError:
            return None


def begin_preparation(launch: Launch) -> None:
    """For the claim just taken. A commit that an earlier preparation chose stays chosen."""
    earlier = Preparation.of(launch)
    commit = earlier.commit if earlier else None
    launch.preparation = Preparation(stage=Stage.ROOT, token=launch.fence, commit=commit).model_dump()
