"""A flow that notes when its resume passed each stage. Importing it times Bide's statements."""

import threading
import time

import bide
from recovery.base import sql_functions
from tests.support.ledger import ledger

last_statement = threading.local()  # its `times` are when it was sent and when it was answered
_call_on = sql_functions.call_on


def _timed(*arguments):
    sent, rows = time.time(), _call_on(*arguments)
    last_statement.times = sent, time.time()
    return rows


sql_functions.call_on = _timed


@bide.step
def note(n: int) -> None:
    ledger.note(" ".join(map(str, (n, *last_statement.times, time.time()))))


@bide.flow
def staged(n: int) -> None:
    note(bide.receive(f"go-{n}"))
