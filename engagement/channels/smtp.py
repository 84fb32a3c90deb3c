"""One SMTP transaction, phase by phase: the phase of a failure says whether the mail can have arrived."""

import re
import smtplib
import threading
from contextlib import suppress
from email import policy
from functools import lru_cache
from typing import Any, Literal

import django
from django.core.mail import EmailMessage
from django.core.mail.message import sanitize_address

from engagement.channels import NotSent, Refused, Result, Sent, Unknown, smtp_client
from engagement.conf import conf
from recovery.base.call_limits import limited

Phase = Literal["the greeting", "MAIL FROM", "RCPT TO", "DATA"]

DEAD_ADDRESS = {"5.1.1", "5.1.2", "5.1.3", "5.1.6", "5.1.10"}
MOST_BYTES = 256 * 1024  # of replies
_thread_local = threading.local()


def enhanced_status(text: str) -> str:
    found = re.search(r"(?<![\d.])[245]\.\d{1,3}\.\d{1,3}(?!\.?\d)", text)
    return found[0] if found else ""


def judge_reply(phase: Phase, code: int, text: str) -> NotSent | Refused:
    """Classify an SMTP error reply. Only its codes are kept, since its text often quotes the address."""
    status = enhanced_status(text)
    reason = f"The mail server answered {phase} with {f'{code} {status}'.strip()}."
    # Before the recipient is named, the fault is in our own set-up, which an operator can mend meanwhile.
    ours = phase == "the greeting" or (phase == "MAIL FROM" and not status.startswith(("5.1", "5.3", "5.7")))
    if code < 500 or ours or code == 530:
        return NotSent(reason)
    return Refused(reason, hard_bounce=phase == "RCPT TO" and status in DEAD_ADDRESS)


def send(backend: Any, mail: EmailMessage) -> Result:
    """Send through Django's SMTP backend, and keep the connection for this thread's next message.

    The backend's timeout is for everything up to the message's last byte, and then again for the reply to
    that: giving up on it early would make the outcome unknown.
    """
    try:
        sender, recipient = _sender(backend, mail.from_email), mail.to[0]  # which is bare ASCII already
        data = re.sub(rb"(?m)^\.", b"..", _as_bytes(mail))
    except ValueError as error:
        return NotSent(f"The mail could not be put together ({type(error).__name__}). Check BIDE_EMAIL_FROM.")
    data = data.removesuffix(b"\r\n") + b"\r\n.\r\n"
    if not hasattr(_thread_local, "backend"):
        backend.timeout = backend.timeout or conf().send_timeout.total_seconds()
        smtp_client.limit(backend)
        _thread_local.backend = backend
    result = _transact(_thread_local.backend, sender, recipient, data)
    if not isinstance(result, Sent):
        close_connection()
    return result


def _sender(backend: Any, text: str) -> str:
    return _sanitized(text) if django.VERSION < (6,) else str(backend.prep_address(text))


@lru_cache(maxsize=1)
def _sanitized(text: str) -> str:
    return sanitize_address(text, "utf-8")


def _as_bytes(mail: Any) -> bytes:
    if django.VERSION < (6,):
        return bytes(mail.message().as_bytes(linesep="\r\n"))
    message = mail.message(policy=policy.SMTP.clone(refold_source="none"))
    # Python folds a long address into encoded words, in which no mail program finds the link.
    if link := mail.extra_headers.get("List-Unsubscribe"):
        del message["List-Unsubscribe"]
        message.set_raw("List-Unsubscribe", link)
    return bytes(message.as_bytes())


def _transact(backend: Any, sender: str, recipient: str, data: bytes) -> Result:
    try:
        with limited(backend.timeout, MOST_BYTES):
            backend.open()
            server: smtplib.SMTP = backend.connection
            server.ehlo_or_helo_if_needed()
            options = ["BODY=8BITMIME"] if server.has_extn("8bitmime") and not data.isascii() else []
            _expect("MAIL FROM", server.mail(sender, options), 250)
            _expect("RCPT TO", server.rcpt(recipient), 250, 251)
            _expect("DATA", server.docmd("DATA"), 354)
            server.send(data)  # if this fails, the final dot never left
    except _Declined as declined:
        return declined.result
    except smtplib.SMTPResponseException as error:
        return judge_reply("the greeting", error.smtp_code, str(error.smtp_error))
    except smtp_client.ReplyTooLarge:
        return NotSent(f"The mail server's replies were over the limit of {MOST_BYTES // 1024} KiB.")
    except OSError as error:
        if isinstance(error.__context__, TimeoutError) or isinstance(error, TimeoutError):
            return NotSent(f"The mail server did not take the message within {backend.timeout:g} s.")
        return NotSent(f"The mail server could not be reached, or hung up early ({type(error).__name__}).")
    except ValueError as error:  # such as a password that is not ASCII
        return NotSent(f"The mail settings do not work ({type(error).__name__}). Check EMAIL_URL.")
    try:
        with limited(backend.timeout, MOST_BYTES):
            code, text = server.getreply()
    except OSError:
        code, text = 0, b""
    if 200 <= code < 300:
        return Sent()
    if 400 <= code < 600:
        return judge_reply("DATA", code, text.decode(errors="replace"))
    return Unknown("The mail server took the whole message, and never said whether it kept it.")


class _Declined(Exception):
    def __init__(self, result: Result) -> None:
        self.result = result


def _expect(phase: Phase, reply: tuple[int, bytes], *codes: int) -> None:
    if reply[0] not in codes:
        raise _Declined(judge_reply(phase, reply[0], reply[1].decode(errors="replace")))


def close_connection() -> None:
    if backend := vars(_thread_local).pop("backend", None):
        with suppress(OSError), limited(1, MOST_BYTES):  # the answer to QUIT is not worth a wait
            backend.close()
