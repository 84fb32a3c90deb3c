"""Hashing and masking e-mail addresses, so that logs and suppressions need not store them."""

import hmac
from collections.abc import Callable

from engagement.models import HashKey


def hasher() -> Callable[[str], str]:
    """Return a function that hashes addresses. It reads the key once, for bulk use."""
    key = HashKey.objects.values_list("key", flat=True).get().encode()
    return lambda address: hmac.new(key, address.lower().encode(), "sha256").hexdigest()


def hash_address(address: str) -> str:
    return hasher()(address)


def mask_address(address: str) -> str:
    local, _, domain = address.lower().rpartition("@")
    return f"{local[:1] if len(local) > 1 else ''}***@{domain}"[:255]
