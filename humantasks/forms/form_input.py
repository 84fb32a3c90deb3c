"""What one person has typed into one form, whether that answers a task or starts a request."""

from collections.abc import Iterable, Mapping
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest, QueryDict
from django.utils.translation import gettext as _

from humantasks.forms import binary, drawing, fields
from humantasks.forms.layout import layout
from humantasks.forms.parts import FormPart
from humantasks.forms.references import Schema
from humantasks.forms.uploads import Uploader, limit_of, too_large
from recovery.errors import BideError, Invalid
from recovery.files import store


class FormInput:
    """`typed` is raw input, as a draft keeps it. `errors` has a message for each path, such as values.a.

    A file field takes what its person has uploaded, its default, and the files that are `offered`.
    """

    def __init__(
        self, schema: Schema, typed: Any = None, *, root: str = fields.ROOT, offered: Iterable[Any] = ()
    ) -> None:
        self.layout, self.typed, self.root = layout(schema), typed, root
        self.errors: dict[str, str] = {}
        self._schema = schema
        self._offered = [*offered, *store.references_in(schema)]
        self._admitted: list[Any] = []
        self._workspace = self._edited = ""

    def take(self, request: HttpRequest, workspace: str, *, is_final: bool) -> None:
        """Read a POST. Unless it `is_final`, it came from an Add or Remove button, or is a draft."""
        self.take_from(request.POST, request.FILES, Uploader(request.user.pk), workspace, is_final=is_final)

    def take_from(
        self, data: QueryDict, files: Mapping[str, Any], who: Uploader, workspace: str, *, is_final: bool
    ) -> None:
        refused: list[tuple[Any, str]] = []

        def file_at(part: FormPart, path: str) -> Any:
            kept, problem = self._file(part, files.get(path), str(data.get(path, "")), who)
            if problem:
                # Marked, so that an entry of a list stays, and is found again after empty ones are dropped.
                refused.append((kept := dict(kept or {"name": ""}), problem))
            return kept

        self._workspace = workspace
        self._edited = str(data.get("add") or str(data.get("remove", "")).rpartition(".")[0])
        self.typed = fields.Post(data, file_at, is_final).typed(self.layout, self.root)
        for path, typed in _leaves(self.layout, self.typed, self.root) if refused else ():
            self.errors.update((path, problem) for marked, problem in refused if marked is typed)

    def _file(self, part: FormPart, upload: UploadedFile | None, id: str, who: Uploader) -> tuple[Any, str]:
        """The file that a field now has, and any problem. A refused upload leaves the earlier one."""
        row, problem = store.by_id(id, self._workspace), ""
        if row and not (who.owns(row) or store.reference_to(row) in self._offered):
            row = None
        if upload is not None:
            try:
                row = who.save(upload, self._workspace, limit_of(part))
            except ValueError as error:
                problem = str(error)
        elif id and row is None:
            problem = _("This file is no longer here. Choose it again.")
        if row and part.encoding and row.size > limit_of(part):
            row, problem = None, too_large(limit_of(part))
        if row is None:
            return "", problem
        self._admitted.append(store.reference_to(row))
        return store.reference_to(row), problem

    @property
    def is_untouched(self) -> bool:
        return fields.is_untouched(self.layout, self.typed)

    def values(self) -> Any:
        """The input as JSON data, and bytes. What cannot be read is left out, and noted in `errors`."""
        return binary.as_given(self.values_with_files())

    def values_with_files(self) -> Any:
        """As `values`, with the content of each `bytes` field still tied to the file that it came in."""
        reading = fields.Reading(self.errors, self._file_value, self._schema)
        values = reading.value(self.layout, self.typed, self.root)
        if any(one not in (*self._admitted, *self._offered) for one in store.references_in(values)):
            self.errors[self.root] = _("A file can be added only by uploading it.")  # not in a box for JSON
        return values

    def _file_value(self, part: FormPart, reference: Any) -> Any:
        if reference not in self._admitted:
            raise ValueError(_("This file is no longer here. Choose it again."))
        if not part.encoding:
            return reference
        try:
            with store.open_verified(store.find(reference, self._workspace)) as file:
                return binary.Content(file.read(), part.encoding, reference)
        except BideError:
            raise ValueError(_("This file is no longer here. Choose it again.")) from None

    def add_errors(self, refusal: Invalid, root: str = fields.ROOT) -> None:
        """Put each problem beside its field. `root` is what the refusal calls the whole, such as "input"."""
        for problem in refusal.extra["errors"]:
            self.errors.setdefault(self.root + problem["field"].removeprefix(root), problem["message"])

    def context(self) -> dict[str, Any]:
        """For `bide/inbox/fields.html`, which draws `form`, and `refusal.html`, which lists `mistakes`."""
        form = drawing.bound(self.layout, self.typed, self.root, is_refused=bool(self.errors))
        for one in form.walk():
            if one.name == self._edited and one.fields:  # the page was drawn again: carry on where they were
                next(box for box in one.fields[-1].walk() if not box.fields).focus = True
        return {"form": form, "mistakes": drawing.attach_errors(form, self.errors)}


def _leaves(part: FormPart, typed: Any, path: str) -> Iterable[tuple[str, Any]]:
    if part.control == "group" and typed:
        for name, one in part.parts.items():
            yield from _leaves(one, typed[name], f"{path}.{name}")
    elif part.item and typed:
        for index, entry in enumerate(typed):
            yield from _leaves(part.item, entry, f"{path}.{index}")
    else:
        yield path, typed
