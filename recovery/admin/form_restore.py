"""Admin pages whose forms a browser must not fill in again on Back or reload.

It would do so by position, so a tick or a role would land on whichever row is there now.
"""

from typing import Any

from django.http import HttpRequest
from django.template.response import TemplateResponse
from unfold.admin import ModelAdmin


class NoFormRestoreAdmin(ModelAdmin):
    """The base of every admin class that has bulk actions or inline rows."""

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        return _without_form_restore(super().changelist_view(request, extra_context))

    def changeform_view(self, request: HttpRequest, *args: Any, **kwargs: Any) -> Any:
        response = super().changeform_view(request, *args, **kwargs)
        return _without_form_restore(response) if self.inlines else response


def _without_form_restore(response: Any) -> Any:
    # Unfold's templates have no block for a form's attributes.
    def mark(page: TemplateResponse) -> None:
        page.content = page.content.replace(b"<form ", b'<form autocomplete="off" ')

    if isinstance(response, TemplateResponse):
        response.add_post_render_callback(mark)
    return response
