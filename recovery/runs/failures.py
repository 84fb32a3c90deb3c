"""A saved error, which a flow meets in the same form on the first pass and on every replay."""

import json
import sys
from dataclasses import asdict, dataclass
from typing import Any
from uuid import UUID

from recovery.errors import StepFailed, frames, message


@dataclass(frozen=True)
class Failure:
    types: list[str]  # "module:name", from the error's own class to the most general
    message: str
    traceback: str

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        kinds = [kind for kind in type(error).__mro__ if kind not in (Exception, BaseException, object)]
        names = [f"{kind.__module__}:{kind.__qualname__}" for kind in kinds or [Exception]]
        return cls(names, message(error), frames(error))

    @classmethod
    def read(cls, text: str) -> "Failure":
        return cls(**json.loads(text))

    @property
    def text(self) -> str:
        return json.dumps(asdict(self))

    @property
    def type_name(self) -> str:
        return self.types[0].partition(":")[2].rpartition(".")[2]

    def __str__(self) -> str:
        return f"{self.type_name}: {self.message}".removesuffix(": ")

    def exception(self, call_id: UUID) -> Exception:
        """A `StepFailed` that is also of the original type. Only its message is kept, not its attributes."""
        kind = next(filter(None, (_stand_in(_loaded(name)) for name in self.types)), StepFailed)
        error = kind.__new__(kind)
        error.args = (self.message,)
        error.__dict__["bide_call_id"] = call_id
        return error


def was_refused(call: Any) -> bool:
    """Bide refused to begin it. Its result holds the error's attributes, which no other failure has."""
    return bool(call.state == "failed" and call.result != "null")


def _loaded(name: str) -> type[Exception] | None:
    """Never imports: a flow can only name a type whose module is loaded."""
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
    }
    try:
        kind: type[StepFailed] = type(original.__name__, (StepFailed, original), members)
        kind.__new__(kind)
    except TypeError:  # the type is final, or cannot be made without arguments
        return None
    return kind
