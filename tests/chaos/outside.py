"""Everything outside Bide, all on loopback: the stand-ins, a git repository and a sandbox."""

import asyncio
import json
import threading
from contextlib import ExitStack
from urllib.parse import urlsplit

from tests.chaos.ambush import Ambush, Passing
from tests.chaos.provider import Provider
from tests.support.receiver import Receiver
from tests.support.smtp import MailServer
from tests.support.teams import CHUNK, Teams
from tests.sync.origins import Origin
from tests.sync.provider import Provider as Embeddings


class _Mail(MailServer):
    async def handle_DATA(self, *arguments):
        reply = await super().handle_DATA(*arguments)
        await asyncio.to_thread(self.ambush.pass_by, Passing("mail", port=self.port))
        return reply


class _Teams(Teams):
    def _act(self, item, *arguments):
        reply = super()._act(item, *arguments)
        if item.kind in ("consent", "upload", "file_info"):
            host = self.drive if item.kind == "upload" else self.service
            self.ambush.pass_by(Passing("teams", port=urlsplit(host.url).port))
        return reply


class Outside(ExitStack):
    def __init__(self, folder, jobs):
        from tests.recovery.runners.support import end_all

        super().__init__()
        self.folder, self.ambush = folder, Ambush()
        self.provider = self.enter_context(Provider(self.ambush, jobs))
        self.hooks = self.enter_context(Receiver())
        self.mail, self.teams = self.enter_context(_Mail()), _Teams(folder)
        self.mail.ambush = self.teams.ambush = self.ambush
        self.callback(self.teams.close)
        self.embeddings = Embeddings().start()
        self.callback(self.embeddings.stop)
        self.callback(end_all, folder / "launches")
        self.origin, self._committing = Origin(folder / "origins/handbook"), threading.Lock()
        self.commit("README", "A handbook")

    def commit(self, path, text):
        with self._committing:
            return self.origin.commit({path: text})

    @property
    def environment(self):
        return self.teams.environment | {
            "CHAOS_PROVIDER": self.provider.host,
            "EMAIL_URL": self.mail.url,
            "BIDE_TEAMS_CHUNK": CHUNK,
            "BIDE_FILES": self.folder / "files",
            "BIDE_SANDBOXES": json.dumps({"local": {"kind": "local", "folder": f"{self.folder}/launches"}}),
            "BIDE_SYNC_LOCAL_ROOTS": self.origin.path.parent,
            "BIDE_SYNC_CACHE": self.folder / "mirrors",
            "BIDE_EMBEDDINGS_URL": self.embeddings.url,
            "BIDE_EMBEDDINGS_MODEL": "stand-in",
        }
