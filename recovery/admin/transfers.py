from typing import Any

from django import forms
from django.contrib import admin
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.defaultfilters import filesizeformat

from recovery.admin.actions import ChoiceForm, evidence_table
from recovery.admin.base import Operation, StateAdmin, administered, badge_column
from recovery.admin.causes import why
from recovery.admin.dependents import Dependent
from recovery.admin.mentions import first_few
from recovery.admin.pages import Facts, Section, Summary, Table, link, page_url
from recovery.admin.screen import ScreenAdmin
from recovery.auth.access import Caller
from recovery.base.admin_sites import register
from recovery.errors import BideError
from recovery.ids import new_id
from recovery.models import DEFAULT_WORKSPACE, Evidence, Role
from recovery.transfers import review, start
from recovery.transfers.causes import causes_of_transfers
from recovery.transfers.conf import require_bot
from recovery.transfers.models import Conversation, Publication
from recovery.transfers.phases import Phase, PublicationState

_SENTENCES: dict[str, str] = {
    PublicationState.PENDING: "The consent card is on its way to {}.",
    PublicationState.AWAITING_CONSENT: "It is waiting for {} to allow the file.",
    PublicationState.STREAMING: "{} has allowed the file, and it is on its way.",
    PublicationState.PUBLISHED: "{} has the file.",
}


class SendForm(forms.Form):
    workspace = forms.ChoiceField()
    to = forms.CharField(help_text="user:NAME or an e-mail address. The person must have added the bot.")
    file = forms.FileField()
    description = forms.CharField(required=False, help_text="Shown on the card that asks for consent.")
    key = forms.CharField(widget=forms.HiddenInput, initial=new_id)  # so that a double click sends once

    def __init__(self, request: HttpRequest) -> None:
        given: list[Any] = [request.POST, request.FILES] if request.method == "POST" else []
        super().__init__(*given)
        choices = [(name, name) for name in administered(request, Role.MEMBER)]
        self.fields["workspace"] = forms.ChoiceField(choices=choices, initial=DEFAULT_WORKSPACE)


def _review_form(data: Any, row: Publication) -> ChoiceForm:
    kind, names = review.UNKNOWN_TRANSFER, review.resolutions(row.transfer)
    if data and not names:  # a stale page is refused for its version, which says more than "invalid choice"
        names = list(kind.resolutions)
    return ChoiceForm(data, {name: kind.resolutions[name] for name in names}, row.transfer.version)


def _review(request: HttpRequest, row: Publication, data: dict[str, Any]) -> str:
    by = request.user.get_username()
    review.review(row.id, data["resolution"], version=data["version"], by=by, note=data["note"])
    return f"For {row}, you chose: {review.UNKNOWN_TRANSFER.resolutions[data['resolution']]}"


@register(Publication)
class PublicationAdmin(StateAdmin):
    list_display = ["name", "recipient_name", "state_badge", "reason", "workspace_id", "created_at"]
    list_filter = ["state"]
    search_fields = ["name", "recipient_name"]
    state_badge = badge_column("state", ordering="state")
    add_role = Role.MEMBER
    operations = [
        Operation(
            "review",
            "Review",
            "Ask the person what they can see in Teams first. Bide acts on your choice at once.",
            _review,
            offered=lambda row: bool(review.resolutions(row.transfer)) and not row.transfer.attempt_id,
            form=_review_form,
        ),
        Operation(
            "cancel",
            "Cancel",
            "Cancel this transfer? A call that is in flight ends first, and no other begins.",
            lambda request, row, data: review.cancel(row.id, by=request.user.get_username()),
            offered=lambda row: review.may_cancel(row.transfer),
            danger=True,
        ),
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).select_related("transfer").defer("transfer__upload_info")

    def add_view(self, request: HttpRequest, form_url: str = "", extra_context: Any = None) -> HttpResponse:
        if not self.has_add_permission(request):
            raise PermissionDenied
        try:
            require_bot()
        except BideError as error:
            return self.page(request, "Send a file", sections=[Summary("not set up", str(error))])
        form = SendForm(request)
        if form.is_valid():
            data = form.cleaned_data
            try:
                label = start.Label.checked(data["to"], data["file"].name, data["description"])
                who = Caller(request.user, data["workspace"], Role.MEMBER)
                return redirect(page_url(start.send(who, label, data["file"], data["key"])[0]))
            except BideError as error:
                form.add_error(None, str(error))
        return self.page(request, "Send a file", form=form, submit="Send", back=self._list_url)

    def sections(self, request: HttpRequest, row: Publication) -> list[Section]:
        transfer, waiting = row.transfer, row.transfer.phase == Phase.AWAITING_CONSENT
        file = {
            "To": row.recipient_name,
            "From": row.sender_name,
            "Run": link(row.run),
            "Description": row.description,
            "Size": filesizeformat(row.size),
            "SHA-256": row.digest,
            "Workspace": row.workspace_id,
            "Created": row.created_at,
            "Finished": row.finished_at,
        }
        progress = {
            "Phase": transfer.phase,
            "Version": transfer.version,
            "Uploaded": f"{transfer.uploaded:,} of {row.size:,} bytes",
            "Call claimed until": transfer.claim_expires_at,
            "Next attempt": transfer.next_call_at if review.may_cancel(transfer) else None,
            "Consent expires": transfer.consent_expires_at if waiting else None,
            "Cancel asked for": transfer.cancel_reason if row.finished_at is None else None,
        }
        summary = Summary(row.state, self._sentence(row), self.buttons(request, row))
        causes = why(request, lambda reader: causes_of_transfers([transfer], reader))
        return [
            summary,
            *causes,
            Facts("File", file),
            Facts("Transfer", progress),
            *self._evidence(request, row),
        ]

    def before_operation(self, request: HttpRequest, row: Publication) -> list[Section]:
        return [Summary(row.state, self._sentence(row)), *self._evidence(request, row)]

    def _sentence(self, row: Publication) -> str:
        return row.reason or _SENTENCES.get(row.state, "").format(row.recipient_name)

    def _evidence(self, request: HttpRequest, row: Publication) -> list[Table]:
        if not self.may(request, row):
            return []
        found = Evidence.objects.filter(subject=str(row.id)).order_by("id")[:200]
        return [evidence_table(found, "No callback or late receipt.")]


@register(Conversation)
class ConversationAdmin(ScreenAdmin):
    """For superusers: whoever links a chat to a user can answer as that user, in every workspace."""

    list_display = ["__str__", "email", "user", "installed", "trouble", "seen_at"]
    list_select_related = ["user"]
    search_fields = ["name", "email"]
    readonly_fields = ["trouble", "name", "email", "object_id", "installed", "seen_at"]
    fields = ["user", *readonly_fields]

    @admin.display(description="Why it is not linked")
    def trouble(self, row: Conversation) -> str:
        return "" if row.user_id else row.stop_reason or "Teams has not yet said who this is."

    def dependents(self, request: HttpRequest, row: Conversation) -> list[Dependent]:
        sentence = f"{row.user} gets tasks and files in Teams through the chat with {row}."
        return [*([Dependent(sentence)] if row.user_id and row.installed else []), *self._transfers(row)]

    def broken_by(self, request: HttpRequest, row: Conversation, form: Any) -> list[Dependent]:
        return self._transfers(row) if "user" in form.changed_data else []

    def _transfers(self, row: Conversation) -> list[Dependent]:
        def describe(one: Publication) -> Dependent:
            return Dependent(f"The file {one} would not reach {one.recipient_name}.", page_url(one))

        under_way = Publication.objects.filter(transfer__conversation=row, finished_at=None).order_by("id")
        return list(first_few(under_way, describe, "files"))

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.save(update_fields=["user"])

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return bool(getattr(request.user, "is_superuser", False))

    has_change_permission = has_delete_permission = has_module_permission = has_view_permission
