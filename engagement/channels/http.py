"""Classifying a failed HTTP request by whether it can have arrived."""

import requests
from urllib3.exceptions import MaxRetryError, SSLError

from engagement.channels import NotSent, Refused, Unknown
from recovery.base.http import PrivateAddress
from recovery.base.http_adapter import ResponseTooLarge


def judge_failure(error: BaseException) -> NotSent | Refused | Unknown:
    """Classify a request that got no response. The error's text is left out, since it quotes the URL."""
    if isinstance(error, PrivateAddress):
        return Refused("Its host has a private address. List it in BIDE_ALLOW_HOSTS to allow that.")
    cause = error.args[0] if error.args else None
    if isinstance(cause, MaxRetryError) and isinstance(cause.reason, SSLError):
        # A TLS error can also come while the answer is read. Only a refused certificate is surely before.
        if "CERTIFICATE_VERIFY_FAILED" in str(cause.reason):
            return NotSent("The server's certificate is not trusted.")
    # requests wraps a failure to connect in MaxRetryError, and the address filter gives plain text.
    elif isinstance(error, requests.ConnectionError) and isinstance(cause, MaxRetryError | str):
        return NotSent("Could not connect.")
    if isinstance(error, ResponseTooLarge):
        return Unknown("The answer was over the limit on its size.")
    if isinstance(error, requests.Timeout | TimeoutError):
        return Unknown("No whole answer came within BIDE_SEND_TIMEOUT.")
    return Unknown(f"No answer came ({type(error).__name__}).")
