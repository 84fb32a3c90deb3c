"""Slack's chat.postMessage, and chat.update for a message that follows another."""

import re

import requests
from django.db import OperationalError

from engagement.channels import Channel, NotSent, Refused, Result, Sent, Unknown, register, slack_blocks
from engagement.channels.http import judge_failure
from engagement.conf import conf
from engagement.message_links import LABEL, message_url
from engagement.models import Message
from recovery.base.http import limited_session, parse_retry_after
from recovery.errors import Invalid

_MOST_BYTES = 8 * 1024 * 1024  # the answer repeats the message
_TRANSIENT = {"ratelimited", "rate_limited", "service_unavailable"}
_MAY_HAVE_APPLIED = {"internal_error", "fatal_error", "request_timeout"}


def _blocks(message: Message) -> list[slack_blocks.Block]:
    blocks, is_whole = slack_blocks.sections(message.content.subject, message.content.body)
    if not is_whole:
        blocks.append(slack_blocks.section("(cut short: Slack takes no more)"))
        if url := message_url(message):
            blocks.append({"type": "actions", "elements": [slack_blocks.button(LABEL, "open", url=url)]})
    return blocks


@register
class SlackChannel(Channel):
    name = "slack"
    label = "Slack"

    def recipient(self, text: str, workspace: str) -> str:
        if not re.fullmatch(r"#?[\w.-]{1,80}", text):
            raise Invalid("to", "name a Slack channel such as #ops, or the id of a channel or a member")
        return text

    def can_repeat(self, message: Message) -> bool:
        return message.follows_id is not None  # an update, made twice, is the same update

    def send(self, message: Message) -> Result:
        if not conf().slack_token:
            return Refused("BIDE_SLACK_TOKEN is not set.")
        content, earlier = message.content, message.follows
        try:
            blocks = _blocks(message)
        except OperationalError:
            return NotSent("PostgreSQL did not give the key for the link to the whole message.")
        arguments = {
            "text": slack_blocks.fallback(content.subject or content.body),
            "blocks": blocks,
            **(content.payload or {}),
            **(earlier.receipt if earlier else {"channel": message.recipient}),
        }
        try:
            with limited_session(conf().send_timeout.total_seconds(), _MOST_BYTES) as session:
                response = session.post(
                    f"{str(conf().slack_api_url).rstrip('/')}/chat.{'update' if earlier else 'postMessage'}",
                    json=arguments,
                    headers={"Authorization": f"Bearer {conf().slack_token}"},
                    allow_redirects=False,
                )
        except requests.RequestException as error:
            return judge_failure(error)
        return _judge(response)


def _judge(response: requests.Response) -> Result:
    status, wait = response.status_code, parse_retry_after(response.headers.get("Retry-After"))
    if status in (429, 503):
        return NotSent(f"Slack answered {status}.", wait)
    if status != 200:
        return (Unknown if status >= 500 else Refused)(f"Slack answered {status}.")
    answer = response.json()
    if answer["ok"]:
        return Sent({"channel": answer["channel"], "ts": answer["ts"]})
    code = str(answer.get("error"))[:100]
    if code in _TRANSIENT:
        return NotSent(f"Slack answered {code}.", wait)
    return (Unknown if code in _MAY_HAVE_APPLIED else Refused)(f"Slack answered {code}.")
