"""Rate-limited password sign-in. Sessions store the backend's path, so moving it signs everyone out."""

from typing import Any

from django.contrib.auth.backends import ModelBackend
from django.core.exceptions import ValidationError
from django.http import HttpRequest

from recovery.auth.rate_limits import Throttled, count_login, count_successful_login


class ThrottledBackend(ModelBackend):
    def authenticate(
        self,
        request: HttpRequest | None,
        username: str | None = None,
        password: str | None = None,
        **others: Any,
    ) -> Any:
        if request is None or username is None:
            return super().authenticate(request, username, password, **others)
        address = request.META.get("REMOTE_ADDR", "")
        try:
            count_login(username, address)
        except Throttled as refusal:
            vars(request)["bide_retry_after"] = refusal.extra["retry_after"]  # see config.middleware
            raise ValidationError(str(refusal)) from None  # the form shows it
        user = super().authenticate(request, username, password, **others)
        if user:
            count_successful_login(username, address)
        return user
