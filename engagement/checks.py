from typing import Any

from django.core.checks import Warning
from django.utils.module_loading import import_string

from engagement.mailbox import backend_path


def check_mail_backend(**_: Any) -> list[Warning]:
    """Warn if Amazon SES's backend cannot be imported. It is no error, since mail waits in the outbox."""
    try:
        if "amazon_ses" in backend_path():
            import_string(backend_path())
    except ImportError as error:
        from engagement.channels.providers import missing_package

        return [Warning(f"No mail can be sent. {missing_package(error) or error}", id="bide.W021")]
    return []
