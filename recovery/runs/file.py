"""`bide.File`. It can be imported, and used in annotations, before Django is set up."""

from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import IO, Annotated

from pydantic import Field

from recovery.base.set_up import set_up
from recovery.errors import Misuse
from recovery.files.content import ID, Source
from recovery.runs.context import CURRENT_RUN, current_workspace, in_flow
from recovery.runs.twins import awaitable_method, instant


@dataclass(frozen=True)
class File:
    """A reference to bytes in the storage, which never change. `File.save` or an upload makes one."""

    id: Annotated[str, Field(pattern=f"^{ID}$")]
    name: str
    size: int
    sha256: str

    @staticmethod
    @instant
    def save(name: str, content: "Source | File", *, workspace: str | None = None) -> "File":
        """Store bytes, text, a Path, an open file, or an iterator of bytes."""
        if in_flow():
            raise Misuse(
                "File.save() cannot be used in a flow's body, where each replay would store another file. "
                "Call it in a @bide.step that is annotated `-> bide.File`, and return the file."
            )
        set_up()
        from recovery.files import store

        lease = CURRENT_RUN.get()
        with ExitStack() as stack:
            source = stack.enter_context(content.open()) if isinstance(content, File) else content
            row = store.save(
                name, source, current_workspace(workspace), run_id=lease.run_id if lease else None
            )
        return File(**store.reference_to(row))

    @awaitable_method
    def open(self, *, workspace: str | None = None) -> IO[bytes]:
        """The bytes, as a seekable file to close after use. Raises `FileAltered` or `NotFound`."""
        if in_flow():
            raise Misuse(
                "File.open() cannot be used in a flow's body, where each replay would read it again. "
                "Pass the file to a @bide.step, and open it there."
            )
        set_up()
        from recovery.files import store

        return store.open_verified(store.find(asdict(self), current_workspace(workspace)))
