"""The public types of `bide.launch`. They can be imported before Django is set up."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

from recovery.errors import BideError


@dataclass(frozen=True)
class GitRevision:
    """A source: a branch, tag or commit of the repository at a URL or a path."""

    url: str
    revision: str = "HEAD"

    def __repr__(self) -> str:
        return f"{without_credentials(str(self.url))} at {self.revision}"


def without_credentials(text: str) -> str:
    """Remove from URLs each part that can hold a credential: the name, the password and the query."""
    return re.sub(r"(https?://[^\s?#]*)[?#][^\s']*", r"\1", without_login(text), flags=re.IGNORECASE)


def without_login(text: str) -> str:
    """Remove names and passwords from URLs. After a colon comes a port, or a password, slashes and all."""
    return re.sub(r"(?<=://)(?:[^/\s:@\[]*:(?!\d+/)\S*|[^/\s]*)@", "", text)


@dataclass(frozen=True)
class LaunchResult:
    """`exit_code` is negative if a signal ended the command. `omitted` says why a file is absent."""

    exit_code: int
    output: str = ""
    files: dict[str, bytes] = field(default_factory=dict)
    omitted: dict[str, str] = field(default_factory=dict)
    attempts: int = 1


class LaunchFailed(BideError):
    """The command was never started, because its source could not be prepared."""

    code = "launch_failed"


class SandboxUnreachable(BideError):
    """A sandbox gave no usable answer, so what it did is unknown. The message is shown to operators."""

    status = 503
    code = "sandbox_unreachable"


class Sandbox(Protocol):
    """A place to run: one Linux machine with Python, the same one at each call."""

    @property
    def folder(self) -> str:
        """Where durable roots go. It may begin with `~`."""

    def run_python(self, arguments: Sequence[str], input: bytes, timeout: float) -> bytes:
        """Run Python there with these arguments and this standard input, and return its standard output.

        Raise `SandboxUnreachable` if that fails. A process that it detaches must be left running.
        """
