"""A flow whose error classes do not exist in a fresh worker until its `except` clauses ask for them."""

import importlib
from functools import cache

import bide


class ClientError(Exception):
    pass


@cache
def no_such_key():
    """Made at first use, as botocore's are."""
    return type("NoSuchKey", (ClientError,), {})


@bide.step
def fetch() -> None:
    raise no_such_key()("a.txt")


@bide.step
def parse() -> None:
    importlib.import_module("plistlib").loads(b"no")


@bide.step
def note(path: str) -> str:
    return path


@bide.flow
def late_classes() -> list[str]:
    try:
        fetch()
    except no_such_key() as error:
        first = note(f"missing {error.args[0]}")
    except ClientError:
        first = note("another error")
    bide.receive("go")
    try:
        parse()
    except importlib.import_module("plistlib").InvalidFileException:
        second = "invalid"
    except ValueError:
        second = "another error"
    bide.receive("go on")
    return [first, second]
