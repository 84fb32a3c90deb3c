"""A real SMTP server on loopback. Use it with `with`, and set its `settings` or EMAIL_URL to its `url`."""

import asyncio
import email
import email.policy
from types import SimpleNamespace

from aiosmtpd.controller import Controller

from bide._local.processes import free_port


class MailServer:
    def __init__(self, **options):
        self.port = free_port()
        self.url = f"smtp://127.0.0.1:{self.port}"
        self.settings = {
            "EMAIL_BACKEND": "django.core.mail.backends.smtp.EmailBackend",
            "EMAIL_HOST": "127.0.0.1",
            "EMAIL_PORT": self.port,
        }
        self.raw = []  # the bytes of each message that it stored
        self.asked = []  # each address named in RCPT TO
        self.rcpt_replies = {}  # by address, such as "550 5.1.1 No such user"
        self.data_reply = "250 OK"
        self.silent = False  # store the message, and withhold the final reply while this is true
        options.setdefault("server_hostname", "localhost")  # or its loop looks that up for each connection
        # Not self: aiosmtpd reads each attribute of its handler, `messages` too, at every connection.
        handler = SimpleNamespace(handle_RCPT=self.handle_RCPT, handle_DATA=self.handle_DATA)
        self._controller = Controller(
            handler, hostname="127.0.0.1", port=self.port, ready_timeout=60, **options
        )

    def __enter__(self):
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    @property
    def messages(self):
        return [email.message_from_bytes(raw, policy=email.policy.default) for raw in self.raw]

    def to(self, address):
        return [message for message in self.messages if message["To"] == address]

    async def handle_RCPT(self, server, session, envelope, address, options):
        self.asked.append(address)
        if address not in self.rcpt_replies:
            envelope.rcpt_tos.append(address)
        return self.rcpt_replies.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        if self.data_reply.startswith("2"):
            self.raw.append(envelope.original_content)
        while self.silent:
            await asyncio.sleep(0.02)
        return self.data_reply
