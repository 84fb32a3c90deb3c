"""The built-in sandboxes, local and SSH, and the setting BIDE_SANDBOXES."""

import json
import re
import shlex
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from django.utils.module_loading import import_string
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator
from pydantic_settings import NoDecode

from recovery.base.call_limits import AnswerTooLarge
from recovery.base.commands import run_command
from recovery.base.conf import Settings
from recovery.errors import Invalid, problems
from recovery.runners.public import Sandbox, SandboxUnreachable

_FOLDER = "~/.local/state/bide/launches"
_PUBLIC_KEY = re.compile(r"(?:ssh|ecdsa|sk)-[\w@.-]+\s+AAAA[A-Za-z0-9+/]+=*")


def _execute(argv: Sequence[str], input: bytes, timeout: float) -> bytes:
    try:
        done = run_command(argv, {}, timeout, feed=input)
    except AnswerTooLarge:
        raise SandboxUnreachable("Its answer is over the limit of 64 MiB.") from None
    except TimeoutError:
        raise SandboxUnreachable(f"It did not answer within {timeout:.0f} s.") from None
    except OSError as error:
        raise SandboxUnreachable(f"{argv[0]} could not be run: {error.strerror}.") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        raise SandboxUnreachable(lines[-1] if lines else f"{argv[0]} exited with {done.returncode}.")
    return done.stdout


class Local(BaseModel):
    """The worker's own machine and user."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    folder: str = Field(_FOLDER, min_length=1, validate_default=True)

    @field_validator("folder")
    @classmethod
    def _absolute(cls, folder: str) -> str:
        return str(Path(folder).expanduser().absolute())

    def run_python(self, arguments: Sequence[str], input: bytes, timeout: float) -> bytes:
        return _execute([sys.executable, *arguments], input, timeout)


class Ssh(BaseModel):
    """The system's OpenSSH, with one pinned host key and none of the user's configuration."""

    model_config = ConfigDict(extra="forbid", frozen=True, str_strip_whitespace=True)

    host: str = Field(pattern=r"^[\w:][\w.:%-]*$")
    user: str = Field(pattern=r"^\w[\w.@-]*$")
    host_key: str
    key_file: Path
    port: int = Field(22, ge=1, le=65535)
    python: str = Field("python3", min_length=1)
    folder: str = Field(_FOLDER, min_length=1)

    @field_validator("host_key")
    @classmethod
    def _extract_keys(cls, text: str) -> str:
        """Take the public keys from a .pub file, a line of known_hosts or the output of ssh-keyscan."""
        keys = [" ".join(key.split()) for key in _PUBLIC_KEY.findall(text)]
        if not keys:
            raise ValueError('give the public key, as in "ssh-ed25519 AAAA…", and not its fingerprint')
        return "\n".join(keys)

    def run_python(self, arguments: Sequence[str], input: bytes, timeout: float) -> bytes:
        key_file = self.key_file.expanduser()
        if not key_file.is_file():
            raise SandboxUnreachable(f"Its key_file, {key_file}, is not on this worker.")
        with tempfile.NamedTemporaryFile("w", prefix="bide-host-key-") as pinned:
            pinned.writelines(f"sandbox {key}\n" for key in self.host_key.splitlines())
            pinned.flush()
            options = {
                "BatchMode": "yes",
                "StrictHostKeyChecking": "yes",
                "HostKeyAlias": "sandbox",
                "UserKnownHostsFile": f'"{pinned.name}"',
                "GlobalKnownHostsFile": "/dev/null",
                "UpdateHostKeys": "no",
                "IdentitiesOnly": "yes",
                "ConnectTimeout": 10,
                "ServerAliveInterval": 10,
                "LogLevel": "ERROR",
            }
            argv = [
                *(shutil.which("ssh") or "ssh", "-F", "none", "-T"),
                *(f"-o{name}={value}" for name, value in options.items()),
                *("-i", str(key_file), "-p", str(self.port), "-l", self.user),
                *("--", self.host, shlex.join([self.python, *arguments])),
            ]
            return _execute(argv, input, timeout)


def _build(options: dict[str, Any]) -> Sandbox:
    options = dict(options)
    kind = str(options.pop("kind", "")).strip()
    built_in = {"local": Local, "ssh": Ssh}.get(kind.lower())
    if built_in is None and "." not in kind:
        raise ValueError('its kind must be "local", "ssh" or the dotted path of a class')
    sandbox: Sandbox = (built_in or import_string(kind))(**options)
    return sandbox


def _parsed(value: Any) -> Any:
    try:
        return json.loads(value) if isinstance(value, str) else value
    except ValueError as error:
        raise ValueError(f"it is not JSON ({error})") from None


class RunnerSettings(Settings):
    sandboxes: Annotated[dict[str, dict[str, Any]], NoDecode, BeforeValidator(_parsed)] = Field(
        {}, repr=False
    )
    data: Path = Path(".bide")  # `bide up` keeps its secrets there, so no snapshot includes it

    @field_validator("sandboxes")
    @classmethod
    def _check_each(cls, sandboxes: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
        for name, options in sandboxes.items():
            try:
                _build(options)
            except ValidationError as error:
                faults = "; ".join(f"{field}: {text}" for field, text in problems(error, name))
                raise ValueError(faults.replace("Value error, ", "")) from None
            except (ImportError, TypeError, ValueError) as error:
                raise ValueError(f"{name}: {error}") from None
        return sandboxes


def find_sandbox(name: str) -> Sandbox:
    known = {"local": {"kind": "local"}, **RunnerSettings.get().sandboxes}
    if name not in known:
        raise Invalid("sandbox", f"choose one of {', '.join(known)}, or add {name} to BIDE_SANDBOXES")
    return _build(known[name])
