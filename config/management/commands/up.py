import os
import shlex
import signal
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser

from bide._local.programs import SetUpError
from config.environment import DATA
from config.local.first_start import KEY_IS_DEAD
from config.local.flow_names import modules_and_folders
from config.local.reloader import Reloader
from config.local.stack import Stack
from config.local.supervisor import Supervisor
from recovery.base.text import listed

DEMO = "config.demo"
_PATIENCE = 20  # seconds for the workers to finish the steps in hand
_MOST_NAMED = 3
_STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Command(BaseCommand):
    help = "Run all of Bide on this machine, with a private PostgreSQL and Redis unless you name your own."
    requires_system_checks = []

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--flows", action="append", help="your modules or files, comma-separated")
        parser.add_argument("--reload", action="store_true", help="load your code again whenever you save it")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--data", type=Path, default=DATA, help="where data and secrets are kept")

    def handle(self, flows: list[str] | None, port: int, data: Path, reload: bool = False, **_: Any) -> None:
        if not 0 < port < 65_536:
            raise CommandError("--port must be between 1 and 65535.")
        named = ",".join(flows or [os.environ.get("BIDE_FLOWS", "")])
        modules, folders = modules_and_folders(
            [name.strip() for name in named.split(",") if name.strip()] or [DEMO],
            list(filter(None, os.environ.get("BIDE_FLOWS_PATH", "").split(os.pathsep))),
        )
        code = {"BIDE_FLOWS": ",".join(modules), "BIDE_FLOWS_PATH": os.pathsep.join(folders)}
        stack = Stack(data, port, {**os.environ, **code})
        supervisor = Reloader(stack) if reload else Supervisor(stack)
        _on_stop(_interrupt_once)
        try:
            stack.claim_folder()
            stack.start_services()
            print("Migrating the database. The first time takes longest.", flush=True)
            key = self._prepare(stack, reload)
            supervisor.start()
            self._welcome(stack, key, demo=DEMO in modules)
            supervisor.supervise()
        except (SetUpError, OSError) as error:
            raise CommandError(str(error)) from None
        except KeyboardInterrupt:
            with suppress(OSError):  # after a hang-up, the terminal is gone
                print("\nStopping.", flush=True)
                if runs := stack.running_runs():
                    print(_waiting_for(runs), flush=True)
        finally:
            _stop(stack, supervisor)

    def _prepare(self, stack: Stack, reload: bool = False) -> str | None:
        """Migrate, and return the saved key if it still works.

        In a process of its own, since this one read its settings before the database existed.
        """
        secrets = {
            name: stack.saved.get(name, "") for name in ("ADMIN_PASSWORD", "API_KEY", "API_KEY_ISSUED")
        }
        environment = stack.environment | secrets
        if reload:  # the user's code need not load yet. Migrating without the demo would delete its schedule.
            modules = environment["BIDE_FLOWS"].split(",")
            environment["BIDE_FLOWS"] = ",".join(name for name in modules if name.startswith(DEMO))
        command = stack.python("config.local.first_start")
        # Its own session keeps Ctrl-C, and so a traceback, from it. `run` kills it on the way out.
        status = subprocess.run(command, env=environment, start_new_session=True).returncode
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


def _waiting_for(runs: list[str]) -> str:
    return (
        f"Waiting up to {_PATIENCE} s for the steps under way in {listed(runs, _MOST_NAMED)}. "
        "A step that is cut off runs again at the next start, and an effect's outcome becomes unknown."
    )


def _on_stop(handler: Any) -> None:
    for number in _STOPS:
        signal.signal(number, handler)


def _interrupt_once(*_: object) -> None:
    """`make` passes Ctrl-C on, so one press can arrive twice. The second must not interrupt the stopping."""
    _on_stop(lambda *_: None)
    raise KeyboardInterrupt


def _stop(stack: Stack, supervisor: Reloader | Supervisor) -> None:
    _on_stop(signal.SIG_IGN)
    try:
        if isinstance(supervisor, Reloader):
            supervisor.stop(_PATIENCE)
    finally:
        stack.stop(_PATIENCE)
