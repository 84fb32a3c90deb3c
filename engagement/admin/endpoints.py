from datetime import timedelta
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.actions import delete_selected
from django.db.models import QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path
from django.utils.html import format_html

from engagement.admin.forms import EndpointForm, RotateForm
from engagement.admin.lists import Intro, ListWithIntro
from engagement.endpoints import CALLBACKS, OVERLAP, callbacks, host_of, rotate_secret
from engagement.models import UNSENT, Endpoint, Message
from engagement.rules.faults import rules_sending_to
from recovery.admin.base import administered
from recovery.admin.dependents import Dependent
from recovery.admin.pages import Facts, code, link, list_url, page_url
from recovery.base.admin_sites import admin_url, register
from recovery.values import digest

_STAYS = (
    f"Nothing was deleted. The endpoint {CALLBACKS} must stay, because its secret signs every webhook to a "
    "one-off URL. Rotate that secret if it has leaked."
)


@register(Endpoint)
class EndpointAdmin(ListWithIntro):
    form = EndpointForm
    list_title = "Webhook endpoints"
    list_display = ["name", "host", "enabled", "workspace_id", "signing"]
    fields = ["name", "workspace", "url", "enabled", "signing"]
    ordering = ["name"]
    actions = ["delete_selected"]

    def intro(self, request: HttpRequest) -> Intro:
        for workspace in administered(request):
            callbacks(workspace)
        return Intro(
            f"Each has its own signing secret. That of “{CALLBACKS}” signs webhooks to one-off URLs."
        )

    def get_readonly_fields(self, request: HttpRequest, obj: Any = None) -> list[str]:
        # Messages in the outbox know their endpoint by its workspace and name.
        fixed = ["name", "workspace"] if obj else []
        return ["signing", *fixed, *(["url"] if obj and obj.name == CALLBACKS else [])]

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return super().has_delete_permission(request, obj) and not (obj and obj.name == CALLBACKS)

    @admin.action(permissions=["delete"], description="Delete selected webhook endpoints")
    def delete_selected(self, request: HttpRequest, rows: QuerySet[Endpoint]) -> HttpResponse | None:
        if rows.filter(name=CALLBACKS).exists():
            others = " Select the others without it." * rows.exclude(name=CALLBACKS).exists()
            messages.error(request, _STAYS + others)
            return None
        return delete_selected(self, request, rows)

    def delete_view(self, request: HttpRequest, object_id: str, extra_context: Any = None) -> HttpResponse:
        if (endpoint := self.get_object(request, object_id)) and endpoint.name == CALLBACKS:
            messages.error(request, _STAYS)
            return redirect(page_url(endpoint))
        return super().delete_view(request, object_id, extra_context)

    def dependents(self, request: HttpRequest, row: Endpoint) -> list[Dependent]:
        found = [
            Dependent(f"The rule {rule} sends to the endpoint {row}, and would be broken.", page_url(rule))
            for rule in rules_sending_to(row)
        ]
        own = Message.objects.filter(workspace_id=row.workspace_id, channel="webhook", recipient=row.name)
        outbox = list_url(Message, q=row.name, channel="webhook")
        if count := own.filter(state__in=UNSENT).count():
            found.append(
                Dependent(f"Messages that wait to be sent to {row}, and would fail: {count:,}.", outbox)
            )
        if count := own.exclude(run_id=None).count():
            sentence = (
                f"Runs have lately sent to {row} ({count:,} in the outbox). The next to do so would raise."
            )
            found.append(Dependent(sentence, outbox))
        return found

    def host(self, endpoint: Endpoint) -> str:
        return host_of(endpoint.url) or "any"

    @admin.display(description="secret")
    def signing(self, endpoint: Endpoint) -> str:
        if endpoint._state.adding:
            return "It is made when you save."
        url = admin_url("engagement_endpoint_secret", endpoint.pk)
        return format_html('<a class="bide-link" href="{}">Show or rotate</a>', url)

    def get_urls(self) -> list[URLPattern]:
        view = self.admin_site.admin_view(self.secret_view)
        return [path("<uuid:id>/secret/", view, name="engagement_endpoint_secret"), *super().get_urls()]

    def secret_view(self, request: HttpRequest, id: Any) -> HttpResponse:
        endpoint = self.get_object(request, str(id))
        if endpoint is None:
            raise Http404
        form = RotateForm(request.POST if request.method == "POST" else None, label_suffix="")
        if form.is_valid():
            rotate_secret(endpoint.id, timedelta(0) if form.cleaned_data["leaked"] else OVERLAP)
            self.log_change(request, endpoint, "Rotated the secret.")
            messages.success(
                request, f"The secret of {endpoint} is rotated. Give the new one to the receiver."
            )
            return redirect(request.path)
        overlapping = len(endpoint.secrets) > 1
        facts = {
            "Endpoint": link(endpoint),
            "Host": self.host(endpoint),
            "Workspace": endpoint.workspace_id,
            "Secret": code(endpoint.secret),
            "The old one also signs until": endpoint.old_secret_until if overlapping else None,
        }
        return self.page(
            request,
            f"Secret of the endpoint {endpoint}",
            original=endpoint,
            sections=[Facts(f"Secret of the endpoint {endpoint}", facts)],
            question="After a rotation, webhooks carry both signatures for a day."
            + " The old secret then stops at once: make sure that the receiver has this one." * overlapping,
            shown={"Fingerprint of the secret": digest(endpoint.secret)[:8]},
            form=form,
            submit="Rotate",
            back=page_url(endpoint),
        )
