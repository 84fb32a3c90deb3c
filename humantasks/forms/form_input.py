"""What one person has typed into one form, whether that answers a task or starts a request."""

from typing import Any

from django.http import HttpRequest

from humantasks.forms import fields
from humantasks.forms.layout import layout
from humantasks.forms.schemas import Schema
from recovery.errors import Invalid


class FormInput:
    """`typed` is raw input, as a draft keeps it. `errors` has a message for each path, such as values.a."""

    def __init__(self, schema: Schema, typed: Any = None) -> None:
        self.layout, self.typed = layout(schema), typed
        self.errors: dict[str, str] = {}

    def take(self, request: HttpRequest, workspace: str, *, is_final: bool) -> None:
        """Read a POST. Unless it `is_final`, it came from an Add or Remove button, or is a draft."""
        self.typed = fields.posted(self.layout, request.POST, drop_empty=is_final)

    def values(self) -> Any:
        """The input as JSON data. What cannot be read is left out, and noted in `errors`."""
        return fields.read(self.layout, self.typed, self.errors)

    def add_errors(self, refusal: Invalid, root: str = fields.ROOT) -> None:
        """Put each problem beside its field. `root` is what the refusal calls the whole, such as "input"."""
        for problem in refusal.extra["errors"]:
            self.errors.setdefault(fields.ROOT + problem["field"].removeprefix(root), problem["message"])

    def context(self) -> dict[str, Any]:
        """For `bide/inbox/fields.html`, which draws `form`, and `refusal.html`, which lists `mistakes`."""
        form = fields.bound(self.layout, self.typed)
        return {"form": form, "mistakes": fields.attach_errors(form, self.errors)}
