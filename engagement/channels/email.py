"""E-mail, through whatever Django's EMAIL_BACKEND is: SMTP, a provider of django-anymail, or another."""

from email.utils import formataddr
from functools import partial
from typing import Any

from django.conf import settings
from django.core.mail import EmailMultiAlternatives, get_connection
from django.core.mail.backends.smtp import EmailBackend as SmtpBackend

from engagement import mailbox
from engagement.addresses import mask_address
from engagement.channels import Channel, NotSent, Refused, Result, Sent, Unknown, register, smtp
from engagement.channels.http import judge_failure
from engagement.conf import conf
from engagement.models import Message
from engagement.unsubscribe_links import unsubscribe_url, with_footer
from recovery.base import call_limits
from recovery.base.addresses import parse_address, split_list, split_mailbox
from recovery.base.domains import ascii_domain
from recovery.base.http import limited_session, parse_retry_after
from recovery.errors import Invalid


def _sender() -> tuple[str, str]:
    """The From header and its domain, made ASCII here since Django would turn some into other domains."""
    name, address = split_mailbox(settings.DEFAULT_FROM_EMAIL, "BIDE_EMAIL_FROM")
    if len(split_list(address)) != 1:
        raise Invalid("BIDE_EMAIL_FROM", "give one address")
    local, at, domain = address.rpartition("@")
    domain = ascii_domain(domain)
    return formataddr((name, local + at + domain)), domain


def compose(message: Message) -> EmailMultiAlternatives:
    content, (sender, domain) = message.content, _sender()
    # The same on a resend, so that a mailbox which has the first copy can drop the second.
    headers = {"Message-ID": f"<{message.id}@{domain}>", "Auto-Submitted": "auto-generated"}
    if message.unsubscribable:
        url = unsubscribe_url(message)
        headers |= {"List-Unsubscribe": f"<{url}>", "List-Unsubscribe-Post": "List-Unsubscribe=One-Click"}
    subject = " ".join(content.subject.split())
    mail = EmailMultiAlternatives(subject, with_footer(message), sender, [message.recipient], headers=headers)
    if content.html:
        mail.attach_alternative(content.html, "text/html")
    return mail


@register
class EmailChannel(Channel):
    name = "email"
    label = "E-mail"

    def recipient(self, text: str, workspace: str) -> str:
        return parse_address(text, "to")

    def mask(self, recipient: str) -> str:
        return mask_address(recipient)

    def send(self, message: Message) -> Result:
        if mailbox.in_use():
            return Sent(mailbox.RECEIPT)
        try:
            mail, backend = compose(message), get_connection()
        except Exception as error:
            cause = type(error).__name__
            return NotSent(f"The mail settings do not work ({cause}). Check EMAIL_URL and BIDE_EMAIL_FROM.")
        if isinstance(backend, SmtpBackend):
            return smtp.send(backend, mail)
        try:
            if hasattr(backend, "esp_name"):
                return _through_provider(backend, mail)
            return Sent() if _hand_over(backend, mail) else Refused("The mail backend did not take it.")
        except TimeoutError as error:
            return judge_failure(error)

    def close_connection(self) -> None:
        smtp.close_connection()


def _hand_over(backend: Any, mail: Any) -> int:
    """Send through a backend whose sockets are out of reach. At the limit it is left to end by itself."""
    return (
        call_limits.within(conf().send_timeout.total_seconds(), partial(backend.send_messages, [mail])) or 0
    )


def _post(backend: Any, mail: Any) -> None:
    """Send through one of Anymail's backends that use requests. A timeout in its own settings is kept."""
    from anymail import utils

    own = utils.get_anymail_setting("requests_timeout", default=None)  # type: ignore[no-untyped-call]
    given = own or conf().send_timeout.total_seconds()
    seconds = float(sum(filter(None, given)) if isinstance(given, tuple) else given)
    with backend, call_limits.limited(seconds):
        limited_session(seconds, session=backend.session)
        backend.send_messages([mail])


def _through_provider(backend: Any, mail: Any) -> Result:
    from anymail import exceptions

    try:
        (_post if hasattr(backend, "create_session") else _hand_over)(backend, mail)
    except exceptions.AnymailRecipientsRefused:
        return Refused(f"{backend.esp_name} refused the recipient.")
    except exceptions.AnymailAPIError as error:
        status = error.status_code
        if status is None:
            return judge_failure(error.__cause__ or error)
        reason = f"{backend.esp_name} answered {status}."
        if status in (401, 403, 429, 503):
            headers = getattr(vars(error)["response"], "headers", {})  # boto's is a plain dict
            return NotSent(reason, parse_retry_after(headers.get("Retry-After")))
        return Refused(reason) if 400 <= status < 500 else Unknown(reason)
    except exceptions.AnymailError as error:
        return Refused(f"{backend.esp_name} cannot carry this message ({type(error).__name__}).")
    if mail.anymail_status.status <= {"failed", "invalid", "rejected"}:
        return Refused(f"{backend.esp_name} refused the message.")
    return Sent({"id": str(mail.anymail_status.message_id)})
