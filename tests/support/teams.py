"""HTTPS stand-ins on loopback for Teams, its login and its upload service.

They enforce the documented protocol. What they accept is kept in `received`, and what they refuse in
`violations`. Activities and file cards, in both directions, must fit the models of Microsoft's SDK.
"""

import json
import re
import socket
import ssl
import threading
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count
from urllib.parse import parse_qs, unquote
from uuid import uuid4

import jwt
import trustme
from botbuilder.schema import Activity, AdaptiveCardInvokeValue
from botbuilder.schema.teams import FileConsentCard, FileConsentCardResponse, FileInfoCard
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support.receiver import Reply, Server

CHUNK = 320 * 1024
GONE = Reply(404, json={"error": {"code": "itemNotFound"}})
FILE_CARD = "application/vnd.microsoft.teams.card.file"
KINDS = {
    f"{FILE_CARD}.consent": "consent",
    f"{FILE_CARD}.info": "file_info",
    "application/vnd.microsoft.card.adaptive": "card",
}
_CARD_MODELS = {"consent": FileConsentCard, "file_info": FileInfoCard}
_INVOKE_MODELS = {
    "fileConsent/invoke": FileConsentCardResponse,
    "adaptiveCard/action": AdaptiveCardInvokeValue,
}


def fits(model, data):
    """Whether the SDK reads all of it: a misnamed or mistyped field would not survive the round trip."""
    return model.deserialize(data).serialize() == data


def fits_invoke(activity):
    value = {name: item for name, item in activity["value"].items() if name not in ("type", "trigger")}
    # The SDK spells this one `tenantID`, unlike Teams, and so reads the tenant from `channelData`.
    chat = {name: item for name, item in activity["conversation"].items() if name != "tenantId"}
    return fits(Activity, activity | {"conversation": chat}) and fits(_INVOKE_MODELS[activity["name"]], value)


def loopback_only(resolve=socket.getaddrinfo):
    """A stand-in for `socket.getaddrinfo` under which no other host can be looked up or reached."""

    def guarded(host, *arguments, **options):
        if host not in ("127.0.0.1", "localhost", "::1", None):
            guarded.refused.append(host)
            raise socket.gaierror(f"Tests stay on loopback, and {host} is not.")
        return resolve(host, *arguments, **options)

    guarded.refused = []
    return guarded


def new_key():
    return rsa.generate_private_key(65537, 2048)


class Violation(Exception):
    pass


def require(condition, rule, status=400):
    if not condition:
        raise Violation(status, rule)


@dataclass
class Received:
    kind: str
    name: str  # of the file
    chat: str = ""
    id: str = ""
    attachment: dict = field(default_factory=dict)


@dataclass
class Member:
    name: str
    email: str
    object_id: str = field(default_factory=lambda: str(uuid4()))

    @property
    def chat(self):
        return f"a:1{self.object_id}"


@dataclass
class Upload:
    name: str
    size: int
    chat: str
    data: bytearray = field(default_factory=bytearray)


class Host(Server):
    """One HTTPS server, started at once."""

    def __init__(self, authority, answer):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(context)
        super().__init__(answer, context)
        self.start()


class Teams:
    def __init__(self, folder):
        self.app_id, self.tenant, self.secret = str(uuid4()), str(uuid4()), "the bot's secret"
        self.authority, self.ca_file, self.key = trustme.CA(), folder / "teams-ca.pem", new_key()
        self.authority.cert_pem.write_to_path(self.ca_file)
        self.login, self.service, self.drive = (
            Host(self.authority, self._guarded(answer))
            for answer in (self._login, self._service, self._drive)
        )
        self.service_url, self.scope = f"{self.service.url}/amer/", f"{self.service.url}/.default"
        self.tokens, self._ids, self.release = set(), count(1790000000001), threading.Event()
        self.reset()

    def reset(self):
        self.release.set()
        self.received, self.violations, self.members, self.uploads = [], [], {}, {}
        self.keys = {"first": (self.key, ["msteams"])}
        self.instead = defaultdict(list)  # by kind: replies given in place of acting, used up in order
        self.after = defaultdict(list)  # by kind: replies given in place of the true one, having acted
        self.stalled = set()  # each kind and file name that is acted on, then not answered until `release`
        self.release = threading.Event()

    def close(self):
        self.release.set()
        for host in (self.login, self.service, self.drive):
            host.close()

    @property
    def environment(self):
        """Every address that Bide could use is one of these servers."""
        return {
            "BIDE_TEAMS_APP_ID": self.app_id,
            "BIDE_TEAMS_APP_SECRET": self.secret,
            "BIDE_TEAMS_TENANT_ID": self.tenant,
            "BIDE_TEAMS_LOGIN_URL": self.login.url,
            "BIDE_TEAMS_OPENID_URL": f"{self.login.url}/v1/.well-known/openidconfiguration",
            "BIDE_TEAMS_ISSUER": self.service.url,
            "BIDE_TEAMS_SCOPE": self.scope,
            "BIDE_TEAMS_SERVICE_HOSTS": self.service.address,
            "BIDE_TEAMS_UPLOAD_HOSTS": self.drive.address,
            "BIDE_ALLOW_HOSTS": "127.0.0.1",
            "REQUESTS_CA_BUNDLE": str(self.ca_file),
            "no_proxy": "*",
        }

    def of(self, kind, name=None):
        return [item for item in self.received if item.kind == kind and name in (None, item.name)]

    def counts(self, name=None):
        """How many consent cards, chunks and file cards have arrived."""
        seen = Counter(item.kind for item in self.received if name in (None, item.name))
        return seen["consent"], seen["upload"], seen["file_info"]

    def file(self, name):
        return next(bytes(upload.data) for upload in self.uploads.values() if upload.name == name)

    # What Teams sends to the bot.

    def member(self, name, email=""):
        member = Member(name, email or f"{name}@example.test")
        self.members[member.chat] = member
        return member

    def activity(self, member, type="message", **fields):
        return {
            "type": type,
            "id": f"f:{next(self._ids)}",
            "channelId": "msteams",
            "serviceUrl": self.service_url,
            "from": {"id": f"29:{member.object_id}", "name": member.name, "aadObjectId": member.object_id},
            "conversation": {"id": member.chat, "conversationType": "personal", "tenantId": self.tenant},
            "channelData": {"tenant": {"id": self.tenant}},
            **fields,
        }

    def bearer(self, key=None, kid="first", algorithm="RS256", **claims):
        now = int(time.time())
        usual = {"iss": self.service.url, "aud": self.app_id, "serviceurl": self.service_url.rstrip("/")}
        claims = {**usual, "nbf": now, "exp": now + 3600, **claims}
        claims = {name: value for name, value in claims.items() if value is not None}
        key = None if algorithm == "none" else key or self.key
        return f"Bearer {jwt.encode(claims, key, algorithm, {'kid': kid})}"

    def click(self, card, action="accept"):
        """The activity for a click on a consent card. Each Allow opens an upload of its own."""
        content = card.attachment["content"]
        value = {"type": "fileUpload", "action": action, "context": content[f"{action}Context"]}
        if action == "accept":
            secret = uuid4().hex
            self.uploads[secret] = Upload(card.name, content["sizeInBytes"], card.chat)
            value["uploadInfo"] = {
                "name": card.name,
                "fileType": card.name.rpartition(".")[2],
                "uniqueId": f"f-{secret[:8]}",
                "uploadUrl": f"{self.drive.url}/up?tempauth={secret}",
                "contentUrl": f"{self.drive.url}/docs/{secret[:8]}",
            }
        member = self.members[card.chat]
        return self.activity(member, "invoke", name="fileConsent/invoke", replyToId=card.id, value=value)

    # What the bot sends to Teams.

    def _guarded(self, answer):
        def guarded(*request):
            try:
                return answer(*request)
            except Violation as violation:
                status, rule = violation.args
                self.violations.append(rule)
                return Reply(status, json={"error": {"code": "BadArgument", "message": rule}})

        return guarded

    def _act(self, item, reply, effect=lambda: None):
        if self.instead[item.kind]:
            return self.instead[item.kind].pop(0)
        effect()
        self.received.append(item)
        if (item.kind, item.name) in self.stalled:
            self.release.wait()
        return self.after[item.kind].pop(0) if self.after[item.kind] else reply

    def _login(self, method, path, headers, body):
        oauth = f"/{self.tenant}/oauth2/v2.0"
        if path == f"/{self.tenant}/v2.0/.well-known/openid-configuration":
            base = self.login.url + oauth
            return Reply(
                json={"token_endpoint": f"{base}/token", "authorization_endpoint": f"{base}/authorize"}
            )
        if path == "/v1/.well-known/openidconfiguration":
            return Reply(json={"issuer": self.service.url, "jwks_uri": f"{self.login.url}/v1/keys"})
        if path == "/v1/keys":
            keys = [
                jwt.algorithms.RSAAlgorithm.to_jwk(key.public_key(), as_dict=True)
                | {"kid": kid, "endorsements": endorsements}
                for kid, (key, endorsements) in self.keys.items()
            ]
            return self._act(Received("keys", ""), Reply(json={"keys": keys}))
        require((method, path) == ("POST", f"{oauth}/token"), "the login has no such route", 404)
        form = {name: values[0] for name, values in parse_qs(body.decode()).items()}
        require(
            (form["grant_type"], form["scope"]) == ("client_credentials", self.scope), "the grant is wrong"
        )
        if (form["client_id"], form["client_secret"]) != (self.app_id, self.secret):
            return Reply(401, json={"error": "invalid_client", "error_description": form["client_secret"]})
        self.tokens.add(token := uuid4().hex)
        granted = {"token_type": "Bearer", "expires_in": 3599, "access_token": token}
        return self._act(Received("token", ""), Reply(json=granted))

    def _service(self, method, path, headers, body):
        require(headers.get("Authorization", "").removeprefix("Bearer ") in self.tokens, "no token", 401)
        route = re.fullmatch(r"/amer/v3/conversations/([^/]+)/(activities|members)(?:/([^/]+))?", path)
        require(route and unquote(route[1]) in self.members, "there is no such conversation", 404)
        member = self.members[unquote(route[1])]
        if route[2] == "members":
            require((method, route[3]) == ("GET", f"29:{member.object_id}"), "there is no such member", 404)
            found = {"id": route[3], "name": member.name, "email": member.email}
            return self._act(Received("member", ""), Reply(json=found | {"userPrincipalName": member.email}))
        activity = json.loads(body)
        require(len(body) < 100_000, "the message is too large", 413)
        require(headers["Content-Type"].startswith("application/json"), "it is not JSON", 415)
        require(fits(Activity, activity), "it is not an activity")
        require(activity["type"] == "message" and len(activity["attachments"]) == 1, "it is not one card")
        attachment = activity["attachments"][0]
        kind, content = KINDS[attachment["contentType"]], attachment["content"]
        require(kind not in _CARD_MODELS or fits(_CARD_MODELS[kind], content), "it is not a file card")
        require(method == ("PUT" if route[3] else "POST"), "the method is wrong", 405)
        if route[3]:
            require(any(item.id == route[3] for item in self.received), "there is no such activity", 404)
            kind = "update"
        elif kind == "consent":
            needed = {"description", "sizeInBytes", "acceptContext", "declineContext"}
            require(set(content) == needed and content["sizeInBytes"] > 0, "the consent card is incomplete")
        elif kind == "file_info":
            upload = next(up for key, up in self.uploads.items() if content["uniqueId"] == f"f-{key[:8]}")
            require(len(upload.data) == upload.size, "the file card came before the file")
            require((upload.chat, upload.name) == (member.chat, attachment["name"]), "it is another's file")
            require(attachment["contentUrl"].endswith(content["uniqueId"][2:]), "the contentUrl is wrong")
        item = Received(
            kind, attachment.get("name", ""), member.chat, route[3] or str(next(self._ids)), attachment
        )
        return self._act(item, Reply(200 if route[3] else 201, json={"id": item.id}))

    def _drive(self, method, path, headers, body):
        require("Authorization" not in headers, "an upload must carry no token", 401)
        upload = self.uploads.get(path.removeprefix("/up?tempauth="))
        require(upload, "there is no such upload", 404)
        if len(upload.data) == upload.size:  # a session ends with its last byte
            require(method == "GET", "the upload is complete", 404)
            return self._act(Received("session", upload.name), GONE)
        if method == "GET":
            lacking = {"nextExpectedRanges": [f"{len(upload.data)}-{upload.size - 1}"]}
            return self._act(Received("session", upload.name), Reply(json=lacking))
        require(method == "PUT", "the method is wrong", 405)
        first, last, size = map(
            int, re.fullmatch(r"bytes (\d+)-(\d+)/(\d+)", headers["Content-Range"]).groups()
        )
        require((last + 1 - first, size) == (len(body), upload.size), "the range does not fit the body")
        require(first == len(upload.data), "the range is out of order, or is held already", 416)
        require(len(body) < 60 * 1024**2 and (last + 1 == size or len(body) % CHUNK == 0), "a chunk's size")
        more = Reply(202, json={"nextExpectedRanges": [f"{last + 1}-"]})
        reply = Reply(201, json={"id": "item", "size": size}) if last + 1 == size else more
        return self._act(Received("upload", upload.name), reply, lambda: upload.data.extend(body))
