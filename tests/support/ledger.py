"""A record of what ran, kept in files so that it outlives `kill -9`."""

import os
import time
from pathlib import Path


def eventually(condition, seconds=120):
    """The first true value of `condition()`. The limit only ends a hung test: it measures nothing."""
    give_up = time.monotonic() + seconds
    while True:
        began = time.thread_time()
        if value := condition():
            return value
        assert time.monotonic() < give_up, f"never came true: {condition}"
        # A costly look is made less often, or it would take the processor from what it waits for.
        time.sleep(min(max(0.05, 10 * (time.thread_time() - began)), 0.25))


class Ledger:
    @property
    def folder(self):
        return Path(os.environ["LEDGER"])

    def note(self, entry):
        with (self.folder / "entries").open("a") as file:
            file.write(f"{entry}\n")

    @property
    def entries(self):
        file = self.folder / "entries"
        return file.read_text().splitlines() if file.exists() else []

    def count(self, entry):
        return self.entries.count(entry)

    def wait_for(self, entry, times=1):
        eventually(lambda: self.count(entry) >= times)

    def hold(self, gate):
        """In a step: note the gate, and stay until the test releases it."""
        self.note(gate)
        eventually((self.folder / f"{gate}.open").exists, 240)

    def release(self, gate):
        (self.folder / f"{gate}.open").touch()


ledger = Ledger()
