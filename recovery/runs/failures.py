"""A saved error, which a flow gets in the same form on the first pass and on every replay."""

import base64
import json
import sys
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import UUID

import structlog

from recovery.encryption import decrypt, encrypt
from recovery.errors import StepFailed, message, redact, type_name
from recovery.runs.saved_errors.classes import ClassLookups, is_stand_in, name_of, short_name
from recovery.runs.saved_errors.snapshots import Snapshot, snapshot_of
from recovery.runs.saved_errors.stand_ins import rebuild
from recovery.runs.tracebacks import format_error, upgraded
from recovery.values.secrets import mask_text

log = structlog.get_logger(__name__)

# Release 0.1 refuses any key but its own three, and passes over a type whose module is not loaded.
# So the snapshot is saved as the last of the types, under a name that no module has.
_SEALED = "sealed snapshot:"


@dataclass(frozen=True)
class Failure:
    """A call's error. Whoever can read the run may see all but `sealed`, which is only for the flow."""

    types: list[str]  # "module:name", from the error's own class to the most general
    message: str
    traceback: str
    sealed: str = field(default="", repr=False)  # its encrypted snapshot; release 0.1 saved none

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        """Capture an error, and never raise. One that cannot be examined keeps only its name and message."""
        names, sealed = [f":{type_name(error)}"], ""
        try:
            general = (Exception, BaseException, object)
            kinds = [kind for kind in type(error).__mro__ if kind not in general and not is_stand_in(kind)]
            names = [name_of(kind) for kind in kinds or [type(error)]]
            sealed = _seal(snapshot_of(error))
        except BaseException as problem:
            log.warning("an error was saved without its attributes", error=redact(problem))
        return cls(names, message(error), format_error(error), sealed)

    def masking(self, secrets: Sequence[str]) -> "Failure":
        """Hide these values from people. The flow gets its message from the snapshot, if there is one."""
        shown = mask_text(self.message, secrets) if self.sealed else self.message
        return replace(self, message=shown, traceback=mask_text(self.traceback, secrets))

    @classmethod
    def read(cls, text: str) -> "Failure":
        saved = json.loads(text)
        types = saved["types"]
        sealed = types.pop().removeprefix(_SEALED) if types[-1].startswith(_SEALED) else ""
        return cls(types, saved["message"], saved["traceback"], sealed)

    @property
    def text(self) -> str:
        types = [*self.types, _SEALED + self.sealed] if self.sealed else self.types
        return json.dumps({"types": types, "message": self.message, "traceback": self.traceback})

    @property
    def snapshot(self) -> Snapshot | None:
        return _unseal(self.sealed) if self.sealed else None

    def with_snapshot(self, snapshot: Snapshot | None) -> "Failure":
        return Failure(self.types, self.message, self.traceback, _seal(snapshot) if snapshot else "")

    @property
    def type_name(self) -> str:
        return short_name(self.types[0])

    @property
    def shown_traceback(self) -> str:
        return upgraded(self.traceback, str(self))

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}".removesuffix(": ")

    def exception(self, call_id: UUID, lookups: ClassLookups | None = None) -> Exception:
        """A `StepFailed` that is also of the original type. Raises `WrongKey` if it cannot be decrypted."""
        if self.sealed:
            return rebuild(_unseal(self.sealed), call_id, lookups or ClassLookups())
        # Exactly as release 0.1 made it, since a parked flow has already acted on that.
        kind = next(filter(None, (_stand_in(_loaded(name)) for name in self.types)), StepFailed)
        error = kind.__new__(kind)
        BaseException.__init__(error, self.message)
        error.__dict__["bide_call_id"] = call_id
        return error


def was_refused(call: Any) -> bool:
    """Whether the call failed before it started. Only then does its result hold the error's attributes."""
    return bool(call.state == "failed" and call.result != "null")


def _seal(snapshot: Snapshot) -> str:
    data = json.dumps(snapshot, ensure_ascii=False, separators=(",", ":")).encode(errors="surrogatepass")
    return encrypt(base64.b64encode(zlib.compress(data)).decode())


def _unseal(sealed: str) -> Snapshot:
    snapshot: Snapshot = json.loads(zlib.decompress(base64.b64decode(decrypt(sealed))))
    return snapshot


def _loaded(name: str) -> type[Exception] | None:
    """The exception class of this name. Never imports: a flow can only name a type whose module is loaded."""
    module, _, path = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in path.split("."):
        found = getattr(found, part, None)
    return found if isinstance(found, type) and issubclass(found, Exception) else None


def _stand_in(original: type[Exception] | None) -> type[StepFailed] | None:
    if original is None or issubclass(StepFailed, original):
        return None
    members = {
        "__module__": original.__module__,
        "__str__": Exception.__str__,
        "__repr__": Exception.__repr__,
        "_bide_stand_in": True,
    }
    try:
        kind: type[StepFailed] = type(original.__name__, (StepFailed, original), members)
        kind.__new__(kind)
    except TypeError:  # the type is final, or cannot be made without arguments
        return None
    return kind
