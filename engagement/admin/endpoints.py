from datetime import timedelta
from typing import Any

from django.contrib import admin, messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import URLPattern, path, reverse
from django.utils.html import format_html

from engagement.admin.forms import EndpointForm, RotateForm
from engagement.admin.lists import Intro, ListWithIntro
from engagement.endpoints import CALLBACKS, OVERLAP, callbacks, host_of, rotate_secret
from engagement.models import Endpoint
from recovery.admin.base import administered
from recovery.admin.pages import Facts, code, page_url


@admin.register(Endpoint)
class EndpointAdmin(ListWithIntro):
    form = EndpointForm
    list_title = "Webhook endpoints"
    list_display = ["name", "host", "enabled", "workspace_id", "signing"]
    fields = ["name", "workspace", "url", "enabled", "signing"]
    ordering = ["name"]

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

    def host(self, endpoint: Endpoint) -> str:
        return host_of(endpoint.url) or "any"

    @admin.display(description="secret")
    def signing(self, endpoint: Endpoint) -> str:
        if endpoint._state.adding:
            return "It is made when you save."
        url = reverse("admin:engagement_endpoint_secret", args=[endpoint.pk])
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
            messages.success(request, "Rotated. Give the new secret to the receiver.")
            return redirect(request.path)
        facts = {
            "Secret": code(endpoint.secret),
            "The old one also signs until": endpoint.old_secret_until if len(endpoint.secrets) > 1 else None,
        }
        return self.page(
            request,
            f"Secret of {endpoint}",
            sections=[Facts("Standard Webhooks", facts)],
            question="After a rotation, webhooks carry both signatures for a day.",
            form=form,
            submit="Rotate",
            back=page_url(endpoint),
        )
