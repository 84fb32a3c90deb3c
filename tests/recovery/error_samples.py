"""Errors that are hard to make again, each with what a flow reads from it."""

import abc
import asyncio
import dataclasses
import enum
import json
import ssl
import subprocess
import urllib.error
from decimal import Decimal

import httpx
import psycopg
import pydantic
import requests
from django.core.exceptions import ValidationError
from django.db import IntegrityError
from django.utils.translation import gettext_lazy

import bide
from recovery.models import Workspace


class Reason(enum.Enum):
    FUNDS = "funds"


class Declined(bide.NotApplied):
    code = None

    def __init__(self, code, *, owed):
        super().__init__(f"code {code}", owed)
        self.code, self.reason = code, Reason.FUNDS
        self.add_note("third try")


class Slotted(Exception):
    __slots__ = ("__hidden", "limit", "unset")

    def __new__(cls, limit, hidden):
        return super().__new__(cls)

    def __init__(self, limit, hidden):
        self.limit, self.__hidden = limit, hidden

    def reveal(self):
        return self.__hidden


@dataclasses.dataclass(frozen=True)
class Frozen(Exception):
    account: str


class Forwarding(Exception):
    def __init__(self, **details):
        self.details = details

    def __getattr__(self, name):
        try:
            return self.details[name]
        except KeyError:
            raise AttributeError(name) from None


class Refusing(Exception, metaclass=abc.ABCMeta):
    def __init_subclass__(cls):
        raise TypeError("Refusing is final")


class Empty(Exception):
    def __len__(self):
        return 0


class Answered(Exception):
    def __init__(self, response):
        self.response = response

    @property
    def status(self):
        return getattr(getattr(self, "response", None), "status_code", 200)


class Stop(BaseException):
    pass


def error_class(status):
    class Made(Exception):
        code = status

    return Made


Missing = error_class(404)
BY_NAME = {"Throttled": type("Throttled", (Declined,), {})}


class Order(pydantic.BaseModel):
    count: int = pydantic.Field(gt=0)
    name: str

    @pydantic.field_validator("name")
    @classmethod
    def _known(cls, name):
        raise ValueError("no {such} name")


def caught(function, *args, **kwargs):
    try:
        function(*args, **kwargs)
    except BaseException as error:
        return error
    raise AssertionError("it raised nothing")


def caused(error, cause):
    error.__cause__ = cause
    return error


def names(errors):
    return [type(error).__name__ for error in errors]


SAMPLES = {
    "plain": (lambda: Exception("a", 1), lambda e: e.args),
    "own constructor": (
        lambda: Declined(51, owed=Decimal("1.10")),
        lambda e: (e.code, e.reason, e.args, e.__notes__, vars(e)),
    ),
    "slots": (lambda: Slotted(5, b"\xff"), lambda e: (e.limit, e.reveal(), hasattr(e, "unset"))),
    "forwarding": (lambda: Forwarding(iban="DE02"), lambda e: (e.iban, hasattr(e, "bic"))),
    "final": (lambda: Refusing("no"), lambda e: e.args),
    "falsy": (Empty, len),
    "property": (lambda: Answered(httpx.Response(503)), lambda e: e.status),
    "made in a function": (Missing, lambda e: e.code),
    "made by type": (lambda: BY_NAME["Throttled"](1, owed=2), lambda e: (e.code, isinstance(e, Declined))),
    "file": (
        lambda: OSError(2, "gone", "a.txt", None, "b.txt"),
        lambda e: (e.errno, e.strerror, e.filename, e.filename2, e.args),
    ),
    "key": (lambda: KeyError(("A", 17)), lambda e: e.args),
    "unicode": (lambda: caught(b"a\xff".decode), lambda e: (e.object, e.start, e.end, e.reason)),
    "syntax": (lambda: caught(compile, "1 +", "f.py", "eval"), lambda e: (e.lineno, e.filename, e.msg)),
    "json": (lambda: caught(json.loads, "[1,\n"), lambda e: (e.pos, e.lineno, e.doc)),
    "ssl": (lambda: ssl.SSLCertVerificationError(1, "expired"), lambda e: (e.errno, e.args)),
    "process": (
        lambda: subprocess.CalledProcessError(2, ["x"], b"o" * 70_000, b"e"),
        lambda e: (e.returncode, e.cmd, len(e.stdout), e.stderr),
    ),
    "urllib": (
        lambda: urllib.error.HTTPError("http://127.0.0.1/", 404, "gone", {"a": "b"}, None),
        lambda e: (e.code, e.status, e.reason, e.headers),
    ),
    "in args": (
        lambda: requests.ConnectionError(ConnectionResetError(104, "reset")),
        lambda e: (isinstance(e.args[0], ConnectionResetError), e.args[0].errno, e.response),
    ),
    "cause": (
        lambda: caused(RuntimeError("a"), caused(KeyError("b"), Frozen("c"))),
        lambda e: (e.__cause__.args, e.__cause__.__cause__.account, e.__suppress_context__),
    ),
    "database": (
        lambda: caused(IntegrityError("twice"), psycopg.errors.UniqueViolation("twice")),
        lambda e: (e.args, e.__cause__.sqlstate),
    ),
    "no row": (lambda: Workspace.DoesNotExist("none"), lambda e: e.args),
    "group": (
        lambda: ExceptionGroup("two", [KeyError(1), ExceptionGroup("one", [Declined(5, owed=1)])]),
        lambda e: (e.message, names(e.exceptions), e.exceptions[1].exceptions[0].code, names(e.args[1])),
    ),
    "django": (
        lambda: ValidationError(gettext_lazy("At most %(most)s."), "long", {"most": 3}),
        lambda e: (e.messages, e.code, list(e), e.error_list[0] is e, hasattr(e, "message_dict")),
    ),
    "django fields": (
        lambda: ValidationError({"iban": [ValidationError("bad", "iban"), "short"]}),
        lambda e: (e.message_dict, e.error_dict["iban"][0].code, dict(e)),
    ),
    "pydantic": (
        lambda: caught(Order, count=0, name="x"),
        lambda e: (repr(e.errors()), e.errors(include_context=False, include_input=False), e.json(), e.title),
    ),
    "refusal": (lambda: bide.Invalid("door", "locked"), lambda e: (e.field, e.extra, e.status)),
    "exit": (lambda: SystemExit(3), lambda e: e.code),
    "cancelled": (lambda: asyncio.CancelledError("why"), lambda e: e.args),
}

# These need more of the code that calls a step than of the code that saves its error.
UNRULY = {
    "frozen": (lambda: Frozen("A-17"), lambda e: e.account),
    "interrupt": (KeyboardInterrupt, lambda e: e.args),
    "generator": (GeneratorExit, lambda e: e.args),
    "own base": (lambda: Stop(7), lambda e: e.args),
    "base group": (
        lambda: BaseExceptionGroup("both", [KeyboardInterrupt(), KeyError(1)]),
        lambda e: names(e.exceptions),
    ),
}
