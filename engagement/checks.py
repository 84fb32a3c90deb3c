from typing import Any

from django.conf import settings
from django.core.checks import Warning
from django.utils.module_loading import import_string


def check_mail_backend(**_: Any) -> list[Warning]:
    """A warning, since mail waits in the outbox meanwhile and everything else works."""
    try:
        if "amazon_ses" in settings.EMAIL_BACKEND:
            import_string(settings.EMAIL_BACKEND)
    except ImportError as error:
        from engagement.channels.providers import missing_package

        return [Warning(f"No mail can be sent. {missing_package(error) or error}", id="bide.W020")]
    return []
