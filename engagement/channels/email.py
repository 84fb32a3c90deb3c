"""E-mail, through whatever Django's mail backend is: SMTP, a provider of django-anymail, or another."""

from email.utils import formataddr

from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.core.mail.backends.smtp import EmailBackend as SmtpBackend

from engagement import mailbox
from engagement.addresses import mask_address
from engagement.channels import Channel, NotSent, Refused, Result, Sent, providers, register, smtp
from engagement.channels.http import judge_failure
from engagement.models import Message
from engagement.unsubscribe_links import unsubscribe_url, with_footer
from recovery.base.addresses import parse_address, split_list, split_mailbox
from recovery.base.domains import ascii_domain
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
            mail, backend = compose(message), mailbox.new_backend()
        except Exception as error:
            if advice := providers.missing_package(error):
                return NotSent(advice)
            cause = type(error).__name__
            return NotSent(f"The mail settings do not work ({cause}). Check EMAIL_URL and BIDE_EMAIL_FROM.")
        if isinstance(backend, SmtpBackend):
            return smtp.send(backend, mail)
        try:
            if hasattr(backend, "esp_name"):
                return providers.send(backend, mail)
            taken = providers.hand_over(backend, mail)
            return Sent() if taken else Refused("The mail backend did not take it.")
        except TimeoutError as error:
            return judge_failure(error)

    def close_connection(self) -> None:
        smtp.close_connection()
