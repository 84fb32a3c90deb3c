"""Where a trace begins and continues."""

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from recovery.runs.hot import Lease, Record


def parent(flow: str) -> str:
    """The W3C traceparent to save with a new run."""
    return ""


def activation(lease: "Lease") -> AbstractContextManager[object]:
    return nullcontext()


def call(record: "Record") -> AbstractContextManager[object]:
    """Around one attempt of a step, an effect or a check."""
    return nullcontext()
