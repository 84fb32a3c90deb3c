"""Sending through django-anymail: what each provider refuses, and what its answers mean."""

from contextlib import suppress
from functools import partial
from typing import Any

from django.core.mail import EmailMultiAlternatives
from django.utils.html import linebreaks, urlize

from engagement.channels import NotSent, Refused, Result, Sent, Unknown
from engagement.channels.http import judge_failure
from engagement.conf import conf
from recovery.base import call_limits
from recovery.base.http import limited_session, parse_retry_after

# Nothing was sent, and time or an operator can mend it. 420 is SparkPost's sending limit.
_TRY_AGAIN = (401, 402, 403, 420, 429, 503)
# Errors that come under a misleading status: Postal's under 200, Mandrill's 500, and SES's limits 400.
_STATUS_BY_CODE = {
    "Amazon SES": dict.fromkeys(["Throttling", "ThrottlingException", "LimitExceededException"], 429)
    | dict.fromkeys(["RequestExpired", "SendingPausedException"], 403),
    "Mandrill": {
        "Invalid_Key": 401,
        "PaymentRequired": 402,
        "ValidationError": 400,
        "Unknown_Subaccount": 400,
    },
    "Postal": {"AccessDenied": 401, "InvalidServerAPIKey": 401, "ServerSuspended": 403},
}
_SHORTEST_AT_SCALEWAY = 10


def missing_package(error: BaseException) -> str:
    """What to install, if this is Anymail's error for a package that a provider needs."""
    extras = {
        "boto3": "Amazon SES needs boto3: pip install boto3, or the extra bide[ses].",
        "svix": "Resend's signing_secret needs svix: pip install svix.",
    }
    named = (advice for name, advice in extras.items() if name in str(error))
    return next(named, "") if isinstance(error, ImportError) else ""


def hand_over(backend: Any, mail: Any) -> int:
    """Send through a backend whose sockets are out of reach. At the limit it is left to end by itself."""
    return (
        call_limits.within(conf().send_timeout.total_seconds(), partial(backend.send_messages, [mail])) or 0
    )


def send(backend: Any, mail: Any) -> Result:
    from anymail import exceptions

    provider = backend.esp_name
    _adapt(provider, mail)
    try:
        if not hasattr(backend, "client_params"):
            (_post if hasattr(backend, "create_session") else hand_over)(backend, mail)
        elif failure := _through_ses(backend, mail):
            return failure
    except exceptions.AnymailRecipientsRefused:
        return Refused(f"{provider} refused the recipient.")
    except exceptions.AnymailAPIError as error:
        if error.status_code is None:
            return judge_failure(error.__cause__ or error)
        return _judge_response(provider, vars(error)["response"])
    except exceptions.AnymailError as error:
        return Refused(f"{provider} cannot carry this message ({type(error).__name__}).")
    status = mail.anymail_status
    # Anymail raises nothing for some of Postmark's and Mailjet's refusals.
    if getattr(status.esp_response, "status_code", 200) >= 400:
        return _judge_response(provider, status.esp_response)
    if status.status is None:
        return Refused("A receiver of Anymail's pre_send signal cancelled it.")
    if status.status <= {"failed", "invalid", "rejected"}:
        return Refused(f"{provider} refused the message.")
    return Sent({"id": str(status.message_id)})


def _adapt(provider: str, mail: EmailMultiAlternatives) -> None:
    """Change what would make the provider refuse the whole mail."""
    if not mail.body.strip() and not mail.alternatives:
        mail.body = mail.subject  # most want some content
    if provider == "Mailjet":
        del mail.extra_headers["Message-ID"]
    elif provider == "MailerSend":  # only its dearest plans take any. The footer still has the link.
        mail.extra_headers = {}
    elif provider in ("Brevo", "SendinBlue") and not mail.alternatives:
        mail.attach_alternative(linebreaks(urlize(str(mail.body), autoescape=True)), "text/html")
    elif provider == "Scaleway":
        mail.subject = mail.subject.ljust(_SHORTEST_AT_SCALEWAY)
        mail.body = mail.body.ljust(_SHORTEST_AT_SCALEWAY)


def _post(backend: Any, mail: Any) -> None:
    """Send through one of Anymail's backends that use requests. A timeout in its own settings is kept."""
    from anymail import utils

    own = utils.get_anymail_setting("requests_timeout", default=None)  # type: ignore[no-untyped-call]
    given = own or conf().send_timeout.total_seconds()
    seconds = float(sum(filter(None, given)) if isinstance(given, tuple) else given)
    with backend, call_limits.limited(seconds):
        backend.session.adapters.clear()  # a subclass may have mounted one that retries
        limited_session(seconds, session=backend.session)
        backend.send_messages([mail])


def _judge_response(provider: str, response: Any) -> Result:
    code = ""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        body = response.json()
        if provider == "Mandrill":
            code = str(body["name"])
        elif provider == "Postal" and body["status"] in ("error", "parameter-error"):
            code = str(body["data"].get("code", "ParameterError"))
    status = 400 if provider == "Postal" and code else response.status_code
    return _judge_answer(provider, status, code, response.headers.get("Retry-After"))


def _judge_answer(provider: str, status: int, code: str, retry_after: str | None) -> Result:
    # The error's code is shown, and never its text, which quotes addresses.
    named = code.isidentifier() and len(code) <= 60
    reason = f"{provider} answered {code if named else status}."
    status = _STATUS_BY_CODE.get(provider, {}).get(code, status)
    if status in _TRY_AGAIN:
        return NotSent(reason, parse_retry_after(retry_after))
    return Refused(reason) if 400 <= status < 500 else Unknown(reason)


def _through_ses(backend: Any, mail: Any) -> Result | None:
    """Make one request with boto3, and judge it if it failed."""
    from anymail.exceptions import AnymailAPIError, AnymailError
    from botocore import exceptions
    from botocore.config import Config

    seconds, begun = conf().send_timeout.total_seconds(), []
    config: Any = Config
    # Whatever the project or AWS_MAX_ATTEMPTS says: boto would repeat a request whose answer was lost.
    backend.client_params["config"] = (
        config(connect_timeout=min(seconds / 2, 10), read_timeout=seconds)
        .merge(backend.client_params["config"])
        .merge(config(retries={"mode": "standard", "total_max_attempts": 1}))
    )

    def call() -> None:
        with backend:
            backend.client.meta.events.register("before-send", lambda **_: begun.append(True))
            backend.send_messages([mail])

    try:
        call_limits.within(seconds, call)
    except AnymailAPIError as error:
        cause = error.__cause__ or error
        if isinstance(cause, exceptions.ClientError) and begun:
            answer, code = cause.response["ResponseMetadata"], cause.response["Error"].get("Code", "")
            if code == "MessageRejected" and "not verified" in cause.response["Error"].get("Message", ""):
                return Refused("Amazon SES has not verified the sender, or in its sandbox the recipient.")
            wait = answer["HTTPHeaders"].get("retry-after")
            return _judge_answer("Amazon SES", answer["HTTPStatusCode"], code or "", wait)
    except (AnymailError, TimeoutError):
        raise
    except Exception as error:
        cause = error
    else:
        return None
    if not begun:
        return NotSent(f"Amazon SES's region or credentials do not work ({type(cause).__name__}).")
    if isinstance(cause, exceptions.SSLError):  # which can also come while the answer is read
        if "CERTIFICATE_VERIFY_FAILED" in str(cause):
            return NotSent("The server's certificate is not trusted.")
    elif isinstance(cause, exceptions.ConnectionError):  # in boto, only a failure to connect
        return NotSent("Could not connect.")
    return judge_failure(cause)
