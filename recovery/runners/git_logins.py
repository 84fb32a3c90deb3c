"""Moving the credential in a source's URL to git's environment, so that no process's arguments hold it."""

import base64
import re
from dataclasses import dataclass, field
from urllib.parse import unquote

from recovery.runners.public import LaunchFailed, without_credentials, without_login

# The shell's own printf, so that the password is in no process's arguments.
_HELPER = """!f() { printf 'username=%s\\npassword=%s\\n' "$BIDE_GIT_USER" "$BIDE_GIT_PASSWORD"; }; f"""
_SHORTEST_TOKEN = 8  # hiding a name such as "git" would garble the message


@dataclass(frozen=True)
class Login:
    """One way to sign in: git's variables, and the texts that its messages must not repeat."""

    environment: dict[str, str] = field(default_factory=dict, repr=False)
    secrets: tuple[str, ...] = field(default=(), repr=False)

    def hide(self, message: str) -> str:
        for secret in self.secrets:
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", message)
        return without_credentials(message)


def split_logins(url: str) -> tuple[str, list[Login]]:
    """The URL without its credential, and the logins to try in order. Each is for the URL's host alone."""
    bare = without_login(url)
    start = url.find("://") + len("://")
    given = url[start : start + len(url) - len(bare)].removesuffix("@")
    server = re.match(r"https?://[^/?#]+", bare, re.IGNORECASE)
    if server and re.search(r"[?#]", bare):
        raise LaunchFailed("Git cannot fetch a URL with a ? or # part. Write a token as https://TOKEN@host/.")
    if server is None and given and (":" in given or "ssh" not in url[:start].lower()):
        raise LaunchFailed("Only an HTTP or HTTPS source can have a password or a token in its URL.")
    if server is None or bare == url:
        return url, [Login()]
    user, _, password = (unquote(part, errors="surrogateescape") for part in given.partition(":"))
    if re.search(r"[\0\r\n]", user + password):
        raise LaunchFailed("The name or the password in the source's URL holds a line break or NUL.")

    user = user or "x-access-token"  # git sends no password without a name
    basic = base64.b64encode(f"{user}:{password}".encode(errors="surrogateescape")).decode()
    secrets = tuple(filter(None, (basic, password, user if len(user) >= _SHORTEST_TOKEN else "")))
    section = f"credential.{server[0]}"
    # An empty value drops the user's own helpers, which would answer first or store the password.
    own = _configured((f"{section}.helper", ""), (f"{section}.helper", _HELPER))
    logins = [Login(own | {"BIDE_GIT_USER": user, "BIDE_GIT_PASSWORD": password}, secrets)]
    if not password:
        # If it is no token, the user's own helper may know the name. An askpass would get it as an argument.
        logins.append(Login(_configured((f"{section}.username", user), ("core.askPass", "")), secrets))
    return bare, logins


def _configured(*options: tuple[str, str]) -> dict[str, str]:
    variables = {"GIT_CONFIG_COUNT": str(len(options))}
    for number, (name, value) in enumerate(options):
        variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
    return variables
