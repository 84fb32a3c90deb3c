import os
import shlex
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from bide._local.programs import SetUpError
from config.environment import DATA
from config.local.first_start import KEY_IS_DEAD
from config.local.stack import Stack

DEMO = "config.demo"
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Command(BaseCommand):
    help = "Run all of Bide on this machine, with a private PostgreSQL and Redis unless you name your own."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument(
            "--flows", action="append", help="your modules, or files below this folder, comma-separated"
        )
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--data", type=Path, default=DATA, help="where data and secrets are kept")

    def handle(self, flows: list[str] | None, port: int, data: Path, **_: Any) -> None:
        if not 0 < port < 65_536:
            raise CommandError("--port must be between 1 and 65535.")
        named = ",".join(flows or [os.environ.get("BIDE_FLOWS", "")])
        modules = [_module(name.strip()) for name in named.split(",") if name.strip()] or [DEMO]
        stack = Stack(data, port, {**os.environ, "BIDE_FLOWS": ",".join(modules)})
        _on_stop(_interrupt_once)
        try:
            stack.claim_folder()
            stack.start_services()
            print("Migrating the database. The first time takes longest.", flush=True)
            key = self._prepare(stack)
            stack.start_processes()
            self._welcome(stack, key, demo=DEMO in modules)
            while True:
                time.sleep(2)
                stack.revive()
        except (SetUpError, OSError) as error:
            raise CommandError(str(error)) from None
        except KeyboardInterrupt:
            with suppress(OSError):  # after a hang-up, the terminal is gone
                print("\nStopping.", flush=True)
        finally:
            _stop(stack)

    def _prepare(self, stack: Stack) -> str | None:
        """Migrate, and return the saved key if it still works.

        In a process of its own, since this one read its settings before the database existed.
        """
        secrets = {
            name: stack.saved.get(name, "") for name in ("ADMIN_PASSWORD", "API_KEY", "API_KEY_ISSUED")
        }
        command = stack.python("config.local.first_start")
        # Its own session keeps Ctrl-C, and so a traceback, from it. `run` kills it on the way out.
        status = subprocess.run(command, env=stack.environment | secrets, start_new_session=True).returncode
        if status not in (0, KEY_IS_DEAD):
            raise SetUpError("Bide could not start. The cause is above.")
        stack.remember("API_KEY_ISSUED", "yes")
        return None if status else stack.saved["API_KEY"]

    def _welcome(self, stack: Stack, key: str | None, demo: bool) -> None:
        url = stack.environment["BIDE_URL"].rstrip("/")
        no_key = "none: the first one no longer works. `bide apikey admin` prints a new one."
        run = '{"flow": "refund", "input": {"order": "A-17"}}' if demo else '{"flow": "NAME", "input": {}}'
        mailbox = "" if stack.environment.get("EMAIL_URL") else ", /mailbox/"
        elsewhere = (
            f"Other `bide` commands find them with: export BIDE_DATA={shlex.quote(str(stack.data))}\n"
            if stack.data != DATA.resolve()
            else ""
        )
        self.stdout.write(
            f"\nBide is up.\n\n"
            f"  Address   {url}  (/inbox/, /admin/, /api/docs{mailbox})\n"
            f"  Login     admin\n"
            f"  Password  {stack.saved['ADMIN_PASSWORD']}\n"
            f"  API key   {key or no_key}\n\n"
            f"Start a run, then answer it at {url}/inbox/\n\n"
            f"  curl {url}/api/v1/runs -H 'Authorization: Bearer {key or 'KEY'}' \\\n"
            f"    -H 'Content-Type: application/json' -d '{run}'\n\n"
            f"Ctrl-C stops everything. Data and secrets stay in {stack.data}.\n{elsewhere}"
        )
        self.stdout.flush()


def _module(name: str) -> str:
    """Accept a file's path too, as the shell completes it."""
    if not name.endswith(".py") and os.sep not in name:
        return name
    path = Path(name).absolute()
    if not path.exists() or not path.resolve().is_relative_to(Path.cwd().resolve()):
        raise CommandError(f"--flows: {name} must be a file in this folder or below it.")
    return ".".join(path.resolve().relative_to(Path.cwd().resolve()).with_suffix("").parts)


def _on_stop(handler: Any) -> None:
    for number in _STOPS:
        signal.signal(number, handler)


def _interrupt_once(*_: object) -> None:
    """`make` passes Ctrl-C on, so one press can arrive twice. The second must not interrupt the stopping."""
    _on_stop(lambda *_: None)
    raise KeyboardInterrupt


def _stop(stack: Stack) -> None:
    _on_stop(signal.SIG_IGN)
    stack.stop(patience=20)
