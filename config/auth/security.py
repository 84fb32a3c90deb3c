"""Django's settings for hosts, cookies, TLS and signing in, from BIDE_URL."""

import os
from datetime import timedelta
from typing import Any

from pydantic import HttpUrl

LOOPBACK = ["127.0.0.1", "localhost", "[::1]"]


def security_settings(url: HttpUrl, hsts: timedelta) -> dict[str, Any]:
    secure = url.scheme == "https"
    return {
        "SECRET_KEY_FALLBACKS": os.environ.get("SECRET_KEY_FALLBACKS", "").replace(",", " ").split(),
        "ALLOWED_HOSTS": [url.host, *LOOPBACK],
        "CSRF_TRUSTED_ORIGINS": [f"{url.scheme}://{url.host}", f"{url.scheme}://{url.host}:{url.port}"],
        "SESSION_COOKIE_SECURE": secure,
        "CSRF_COOKIE_SECURE": secure,
        "SECURE_SSL_REDIRECT": secure,
        "SECURE_SSL_HOST": url.host if url.port == 443 else f"{url.host}:{url.port}",
        "SECURE_PROXY_SSL_HEADER": ("HTTP_X_FORWARDED_PROTO", "https") if secure else None,
        "SECURE_REDIRECT_EXEMPT": ["^metrics$"],
        "SECURE_HSTS_SECONDS": int(hsts.total_seconds()) if secure else 0,
        "SECURE_HSTS_INCLUDE_SUBDOMAINS": True,
        "SECURE_HSTS_PRELOAD": True,
        "AUTHENTICATION_BACKENDS": ["config.logins.ThrottledBackend"],
        "ACCOUNT_DEFAULT_HTTP_PROTOCOL": url.scheme,
        "SOCIALACCOUNT_ADAPTER": "config.auth.oidc.Adapter",
    }
