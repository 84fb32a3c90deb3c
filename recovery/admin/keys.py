"""The screen of API keys."""

from datetime import datetime
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.contrib.auth import get_user_model
from django.db.models import Q, QuerySet
from django.http import HttpRequest

from recovery.admin.base import Operation, WorkspaceAdmin, badge_column
from recovery.admin.dependents import Dependent
from recovery.admin.pages import Button, Facts, Section, Summary, code, page_url
from recovery.auth.access import checked_expiry, keys_like, new_key, prefix_and_digest, revoke_keys
from recovery.base.admin_sites import register
from recovery.base.text import listed
from recovery.errors import Invalid
from recovery.models import ApiKey

_SENTENCES = {
    "active": "It acts as {user} in {workspace}.",
    "revoked": "It acted as {user} in {workspace}, and cannot be used again.",
    "expired": "It acted as {user} in {workspace}, and cannot be used again.",
    "user deactivated": "It is refused while {user} is deactivated. Revoke it to end it for good.",
    "not a member": "It is refused while {user} has no role in {workspace}. Revoke it to end it for good.",
}


class KeyForm(forms.ModelForm):  # type: ignore[type-arg]
    def clean_expires_at(self) -> datetime | None:
        moment = self.cleaned_data["expires_at"]
        try:
            return checked_expiry(moment) if moment else None
        except Invalid:
            raise forms.ValidationError("This time is in the past, so the key would never work.") from None


def _in_full(key: ApiKey) -> str:
    return f"{key} of {key.user} in {key.workspace_id}"


def _summary(key: ApiKey, buttons: list[Button]) -> Summary:
    return Summary(
        key.state, _SENTENCES[key.state].format(user=key.user, workspace=key.workspace_id), buttons
    )


def _revoke(request: HttpRequest, key: ApiKey, data: dict[str, Any]) -> object:
    return bool(revoke_keys(ApiKey.objects.filter(pk=key.pk))) and f"The key {_in_full(key)} is revoked."


@register(ApiKey)
class ApiKeyAdmin(WorkspaceAdmin):
    """A key acts as its user, so only a superuser makes one for somebody else."""

    form = KeyForm
    list_display = ["__str__", "user", "workspace_id", "state_badge", "created_at", "expires_at"]
    list_select_related = ["user"]
    state_badge = badge_column("state")
    search_fields = ["prefix"]
    search_help_text = "A key, its start, or its user"
    actions = ["revoke"]
    operations = [
        Operation(
            "revoke",
            "Revoke",
            "Whatever uses this key is refused from its next request. That cannot be undone.",
            _revoke,
            offered=lambda key: not key.ending,
            danger=True,
        )
    ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        return super().get_queryset(request).prefetch_related("user__bide_memberships")

    def get_search_results(self, request: HttpRequest, queryset: Any, search_term: str) -> Any:
        if not (text := search_term.strip().rstrip("…. ")):
            return queryset, False
        users: Any = get_user_model()
        columns = {users.USERNAME_FIELD, users.get_email_field_name(), "first_name", "last_name"}
        columns &= {field.name for field in users._meta.fields}
        of_user = Q()
        for word in text.removeprefix("user:").split():
            of_user &= Q(*((f"user__{name}__icontains", word) for name in columns), _connector=Q.OR)
        begins = Q(prefix__icontains=prefix_and_digest(text)[0])
        return queryset.filter(keys_like(text) | begins | of_user), False

    def get_fields(self, request: HttpRequest, obj: Any = None) -> Any:
        fields = ["workspace", "expires_at"]
        # The rate limit protects every workspace, so it is not one workspace's to raise.
        return ["user", *fields, "rate_limit"] if getattr(request.user, "is_superuser", False) else fields

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> Any:
        key = self._row(request, object_id)
        sections = [_summary(key, self.buttons(request, key)), self._facts(key)]
        return self.page(request, f"API key {_in_full(key)}", original=key, sections=sections)

    def before_operation(self, request: HttpRequest, row: ApiKey) -> list[Section]:
        return [_summary(row, []), self._facts(row)]

    def _facts(self, key: ApiKey) -> Facts:
        facts = {
            "Begins with": key.prefix,
            "User": str(key.user),
            "Workspace": key.workspace_id,
            "Created": key.created_at,
            "Expires": key.expires_at or "never",
            "Revoked": key.revoked_at,
            "Requests a minute": key.rate_limit,
        }
        return Facts("Key", facts)

    def dependents(self, request: HttpRequest, row: ApiKey) -> list[Dependent]:
        sentence = f"The key {_in_full(row)} is active. Revoking it would stop it too, and keep its record."
        return [Dependent(sentence, page_url(row))] if row.state == "active" else []

    @admin.action(description="Revoke the selected keys", permissions=["delete"])
    def revoke(self, request: HttpRequest, queryset: QuerySet[ApiKey]) -> None:
        revoked = [key for key in queryset if revoke_keys(ApiKey.objects.filter(pk=key.pk))]
        for key in revoked:
            self.log_change(request, key, "Revoked")
        if revoked:
            named = listed(map(_in_full, revoked), 10)
            messages.success(request, f"Keys revoked: {len(revoked)} ({named}).")
        else:
            messages.warning(request, "The selected keys were revoked already, so nothing was changed.")

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: Any) -> None:
        obj.user_id = obj.user_id or request.user.pk
        secret = new_key()
        obj.prefix, obj.digest = prefix_and_digest(secret)
        obj.save()
        # Shown on the response itself: a message would put the key in a cookie or the session.
        vars(request)["bide_new_key"] = secret

    def response_add(self, request: HttpRequest, obj: Any, post_url_continue: Any = None) -> Any:
        secret = Facts("Copy the key now: it is not stored", {"Key": code(vars(request)["bide_new_key"])})
        sections = [_summary(obj, [Button("Done", page_url(obj))]), secret, self._facts(obj)]
        response: Any = self.page(
            request, f"New API key of {obj.user} in {obj.workspace_id}", sections=sections
        )
        response.bide_done = page_url(obj)
        return response
