"""A stand-in for Slack's chat.postMessage and chat.update. Set `slack.settings` to use it."""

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
        texts = [block["text"]["text"] for block in blocks if "text" in block]
        if len(blocks) > 50 or not all(0 < len(text) <= 3000 for text in texts):
            return _refusal("invalid_blocks")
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


def _refusal(error):
    return Reply(json={"ok": False, "error": error})
