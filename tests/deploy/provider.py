"""An OpenID Connect provider on loopback: discovery, the code flow with PKCE, and user information."""

import base64
import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from secrets import token_hex
from urllib.parse import parse_qsl, urlencode, urlsplit

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

CLIENT_ID, CLIENT_SECRET = "bide", "the client's secret"


class Provider(ThreadingHTTPServer):
    """Whoever `person` describes is signed in there. `token` and `info` alter one answer or the other."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.key = rsa.generate_private_key(65537, 2048)
        self.codes, self.access = {}, {}
        self.person, self.token, self.info = None, {}, {}
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


def _as_entra_sends(person, url):
    if len(person.get("groups", [])) <= 200:
        return person
    sources = {"src1": {"endpoint": f"{url}/users/{person['sub']}/getMemberObjects"}}
    rest = {name: value for name, value in person.items() if name != "groups"}
    return rest | {"_claim_names": {"groups": "src1"}, "_claim_sources": sources}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def reply(self, status, body=None, **headers):
        self.send_response(status)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def do_GET(self):
        provider, address = self.server, urlsplit(self.path)
        query = dict(parse_qsl(address.query))
        if address.path == "/.well-known/openid-configuration":
            endpoints = ("authorization_endpoint", "token_endpoint", "userinfo_endpoint", "jwks_uri")
            self.reply(
                200,
                {name: f"{provider.url}/{name.partition('_')[0]}" for name in endpoints}
                | {"issuer": provider.url, "token_endpoint_auth_methods_supported": ["client_secret_post"]},
            )
        elif address.path == "/jwks":
            key = jwt.algorithms.RSAAlgorithm.to_jwk(provider.key.public_key(), as_dict=True)
            self.reply(200, {"keys": [key | {"kid": "one"}]})
        elif address.path == "/authorization" and query["client_id"] == CLIENT_ID:
            answer = {"error": "access_denied"}
            if provider.person and "openid" in query["scope"].split():
                answer = {"code": token_hex(8)}
                provider.codes[answer["code"]] = query
            self.reply(
                302, Location=f"{query['redirect_uri']}?{urlencode(answer | {'state': query['state']})}"
            )
        elif address.path == "/userinfo" and self.headers["Authorization"] in provider.access:
            self.reply(200, provider.access[self.headers["Authorization"]] | provider.info)
        else:
            self.reply(404)

    def do_POST(self):
        provider = self.server
        form = dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode()))
        if (form.get("client_id"), form.get("client_secret")) != (CLIENT_ID, CLIENT_SECRET):
            return self.reply(401, {"error": "invalid_client"})
        asked = provider.codes.pop(form["code"], {})
        proof = base64.urlsafe_b64encode(hashlib.sha256(form.get("code_verifier", "").encode()).digest())
        if (asked.get("code_challenge"), asked.get("redirect_uri")) != (
            proof.decode().rstrip("="),
            form["redirect_uri"],
        ):
            return self.reply(400, {"error": "invalid_grant"})
        now, access = int(time.time()), token_hex(8)
        person = _as_entra_sends(provider.person, provider.url)
        provider.access[f"Bearer {access}"] = person
        claims = {"iss": provider.url, "aud": CLIENT_ID, "iat": now, "exp": now + 600, **person}
        token = jwt.encode(claims | provider.token, provider.key, "RS256", {"kid": "one"})
        self.reply(200, {"access_token": access, "token_type": "Bearer", "id_token": token})
