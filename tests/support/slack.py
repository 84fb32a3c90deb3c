"""A stand-in for Slack's chat.postMessage and chat.update. Set `slack.settings` to use it."""

import html
import json

from slack_sdk.errors import SlackObjectFormationError
from slack_sdk.models.blocks import Block

from tests.support.receiver import Receiver, Reply

TOKEN = "xoxb-only-for-tests"


class Slack(Receiver):
    def __init__(self):
        super().__init__()
        self.settings = {"BIDE_SLACK_TOKEN": TOKEN, "BIDE_SLACK_API_URL": f"{self.url}/api/"}
        self.messages = {}  # as they now stand, by (channel id, ts)

    def answer(self, request):
        if request.headers.get("authorization") != f"Bearer {TOKEN}":
            return _refusal("invalid_auth")
        arguments = request.json
        blocks = arguments.get("blocks", [])
        if len(blocks) > 50 or not all(map(_is_valid, blocks)):
            return _refusal("invalid_blocks")
        if _length(json.dumps(blocks, ensure_ascii=False)) > 12_000:
            return _refusal("msg_blocks_too_long")
        if request.path == "/api/chat.update" and len(arguments.get("text", "")) > 4000:
            return _refusal("msg_too_long")
        if request.path == "/api/chat.postMessage":
            # Slack answers with the conversation's id, and chat.update takes nothing else.
            named = arguments["channel"]
            channel = {"#": f"C{named[1:].upper()}", "U": f"D{named[1:]}"}.get(named[0], named)
            place = (channel, f"1800000000.{len(self.messages) + 1:06}")
        elif request.path == "/api/chat.update":
            place = (arguments["channel"], arguments.get("ts"))
            if place not in self.messages:
                return _refusal("message_not_found")
        else:
            return _refusal("unknown_method")
        self.messages[place] = self.messages.get(place, {}) | arguments
        return Reply(json={"ok": True, "channel": place[0], "ts": place[1]})


def _length(text):
    return len(html.escape(text, quote=False).encode("utf-16-le")) // 2


def _is_valid(block):
    """By Slack's own SDK, which knows each field's limit, but counts text before it is escaped."""
    try:
        parsed = Block.parse(block)
        if parsed is None or parsed.to_dict() != block:
            return False
    except SlackObjectFormationError:
        return False
    return "text" not in block or 0 < _length(block["text"]["text"]) <= 3000


def _refusal(error):
    return Reply(json={"ok": False, "error": error})
