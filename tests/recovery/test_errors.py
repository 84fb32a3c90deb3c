"""A step's error reaches its flow as what was raised, on every pass."""

import collections
import copy
import dataclasses
import enum
import importlib
import json
import sys
import threading
from datetime import datetime
from decimal import Decimal
from http import HTTPStatus
from pathlib import Path
from uuid import uuid4
from zoneinfo import ZoneInfo

import httpx
import pydantic
import pydantic_core
import pytest
from hypothesis import given, strategies as st

import bide
from recovery.admin.pages import page_url
from recovery.auth.key_rotation import reencrypt
from recovery.encryption import WrongKey
from recovery.errors import describe, frames, message, redact
from recovery.models import Call
from recovery.runs.failures import Failure
from recovery.runs.lifecycle import retry_run
from recovery.runs.saved_errors.classes import ClassLookups
from recovery.runs.saved_errors.snapshots import MAX_BYTES
from tests.recovery.error_samples import (
    SAMPLES,
    UNRULY,
    Answered,
    Declined,
    Missing,
    Order,
    Reason,
    caught,
    error_class,
)
from tests.support.api import person
from tests.support.flows import as_flow

EVERY = SAMPLES | UNRULY
Gone = error_class(404)


def saved(error):
    return Failure.of(error).text


def met(text, lookups=None):
    return Failure.read(text).exception(uuid4(), lookups)


def again(error):
    return met(saved(error))


def holding(error=None, **attributes):
    error = error or Exception("no")
    vars(error).update(attributes)
    return error


def failing(make):
    @bide.step
    def fail() -> None:
        raise make()

    return fail


def not_kept(why=""):
    return pytest.raises(AttributeError, match=f"was not kept.*{why}")


@pytest.mark.parametrize("name", EVERY)
def test_an_error_keeps_its_class_and_what_it_holds(name):
    make, read = EVERY[name]
    original = make()
    for error in (again(original), again(again(original))):
        assert {type(original), bide.StepFailed} <= set(type(error).__mro__)
        assert read(error) == read(original)
        assert describe(error) == describe(original)


def test_a_flow_catches_each_by_its_class_on_every_pass(flows):
    seen = collections.defaultdict(list)

    @bide.step
    def fail(name: str) -> None:
        raise SAMPLES[name][0]()

    @as_flow
    def careful() -> None:
        for name, (make, read) in SAMPLES.items():
            try:
                fail(name)
            except type(make()) as error:
                seen[name].append(read(error))
        bide.sleep(1)

    run = flows.start(careful)
    flows.advance(1)
    assert run.status == "succeeded"
    assert seen == {name: [read(make())] * 2 for name, (make, read) in SAMPLES.items()}


def test_an_effect_that_was_not_applied_says_why(flows):
    @bide.effect(retries=0)
    def charge() -> None:
        raise Declined(51, owed=Decimal("9.50"))

    @as_flow
    def shop() -> list[str]:
        error = caught(charge)
        bide.sleep(1)
        return [str(error.code), repr(error.args[1])]

    run = flows.start(shop)
    flows.advance(1)
    assert run.result == ["51", "Decimal('9.50')"]


def test_a_failed_child_says_how_it_ended(flows):
    child = bide.flow(name="child")(lambda: 1 / 0)

    @as_flow
    def parent() -> str:
        try:
            return bide.child(child)
        except bide.RunFailed as error:
            return error.extra["status"]

    assert flows.start(parent).result == "failed"


def test_except_star_takes_its_part_and_the_rest_can_be_retried(flows):
    groups, handled = [ExceptionGroup("two", [KeyError("a"), OSError(5, "b")])], []

    @bide.step
    def fan_out() -> str:
        if groups:
            raise groups.pop()
        return "done"

    @as_flow
    def partly() -> str:
        try:
            result = fan_out()
        except* KeyError as part:
            handled.append((isinstance(part, bide.StepFailed), [one.args for one in part.exceptions]))
        return result

    run = flows.start(partly)
    assert handled == [(True, [("a",)])]
    assert "The step fan_out failed" in run.reason
    retry_run(run.id)
    flows.settle()
    assert run.result == "done"


@dataclasses.dataclass(frozen=True, slots=True)
class Line:
    price: Decimal


Point = collections.namedtuple("Point", "x y")
KEYS = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    st.text(st.characters()),
    st.binary(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.dates(),
    st.times(),
    st.timedeltas(),
    st.datetimes(timezones=st.sampled_from([None, ZoneInfo("Europe/Paris")])),
    st.sampled_from([Reason.FUNDS, HTTPStatus.GONE, Path("/a"), 2**80, Line(Decimal(1)), Point(1, "gap")]),
)
VALUES = st.recursive(
    KEYS,
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(KEYS, inner),
    max_leaves=8,
)


@given(VALUES)
def test_plain_values_come_back_as_they_were(value):
    error = again(holding(Exception(value), value=value))
    assert repr(error.value) == repr(error.args[0]) == repr(value)


def test_models_secrets_and_sets_are_kept():
    order, secret = Order.model_construct(count=1, name="a"), pydantic.SecretStr("s")
    error = again(holding(order=order, secret=secret, tags=set("gfedcba"), long=10**5000))
    assert (error.order, error.secret, error.tags, error.long) == (order, secret, set("abcdefg"), 10**5000)
    assert list(error.tags) == list("abcdefg")


def test_what_was_not_kept_says_so_and_gives_no_default():
    error = again(holding(Declined(threading.Lock(), owed=1), body="x" * MAX_BYTES))
    with not_kept("type lock is not plain data"):
        _ = error.code
    with not_kept("too large"):
        _ = error.body
    with not_kept("type Response"):
        _ = again(Answered(httpx.Response(500))).response
    with pytest.raises(AttributeError, match="has no attribute 'other'"):
        _ = error.other
    assert error.reason is Reason.FUNDS


@pytest.mark.parametrize("use", [bool, str, list, lambda gap: gap == 1, lambda gap: gap.name])
def test_an_item_that_was_not_kept_fails_when_used_and_spares_the_rest(use):
    answer = {"code": 7, "lock": threading.Lock()}
    answer["self"] = answer
    error = again(holding(answer=answer))
    assert error.answer["code"] == 7
    for key in ("lock", "self"):
        with not_kept():
            use(error.answer[key])


def test_a_huge_error_is_bounded_and_keeps_its_small_parts():
    doubled = []
    for _ in range(60):
        doubled = [doubled, doubled]
    large = {f"page{n}": "".join(uuid4().hex for _ in range(1000)) for n in range(50)}
    original = holding(**large, doubled=doubled, rows=list(range(10**6)), code=7)
    original.__cause__ = KeyError("root")
    text = saved(original)
    assert len(text) < 2 * MAX_BYTES
    assert (met(text).code, met(text).__cause__.args) == (7, ("root",))


def test_a_huge_group_keeps_every_member():
    text = saved(ExceptionGroup("many", [*(OSError(5, "no") for _ in range(20_000)), KeyError()]))
    group = met(text)
    assert len(text) < MAX_BYTES
    assert (len(group.exceptions), group.exceptions[0].errno) == (20_001, 5)
    assert len(group.subgroup(KeyError).exceptions) == 1
    with not_kept("too large"):
        _ = group.exceptions[-2].errno


def test_errors_may_hold_each_other_and_chain_without_end():
    first = last = KeyError(0)
    for number in range(5000):
        last.__cause__ = last = KeyError(number)
    first.other = holding(back=first)
    error = again(first)
    assert error.other.back is error
    assert error.__cause__.__cause__.args == (1,)


def test_a_large_input_does_not_cost_pydantic_its_findings():
    error = again(caught(Order.model_validate, {"scan": ["x"] * MAX_BYTES}))
    assert [(line["type"], line["loc"]) for line in error.errors()] == [
        ("missing", ("count",)),
        ("missing", ("name",)),
    ]
    assert error.error_count() == 2


def _interrupt(*_):
    raise KeyboardInterrupt


@pytest.mark.parametrize(
    "members",
    [
        {"__str__": _interrupt, "__repr__": _interrupt},
        {"__getattribute__": _interrupt},
        {"__getattr__": _interrupt, "__setattr__": _interrupt, "__bool__": _interrupt},
        {"__eq__": _interrupt, "__hash__": None},
        {name: property(_interrupt) for name in ("args", "code", "__class__", "__traceback__", "__dict__")},
        {"__module__": None, "__qualname__": "a.\x00"},
    ],
    ids=" ".join,
)
def test_an_error_that_resists_being_read_is_saved_all_the_same(members):
    kind = type("Odd", (Exception,), members)
    original = kind("\x00\ud800")
    said = [message(original), describe(original), redact(original), frames(original)]
    assert b"\x00" not in "".join(said).encode()
    assert {kind, bide.StepFailed} <= set(type(again(original)).__mro__)


def test_making_an_error_again_runs_none_of_its_code():
    ran = []

    class Registering(type):
        def __new__(cls, *args):
            ran.append("metaclass")
            return super().__new__(cls, *args)

    class Registered(Exception, metaclass=Registering):
        def __init_subclass__(cls):
            ran.append("subclass")

        def __init__(self):
            ran.append("init")

    text = saved(Registered())
    ran.clear()
    assert isinstance(met(text), Registered)
    assert ran == []


def test_a_flow_can_change_an_error_or_make_another_of_its_type():
    error = again(OSError(2, "gone", "a.txt"))
    assert copy.copy(error).filename == "a.txt"
    error.errno = 3
    error.add_note("seen")
    assert (error.errno, error.__notes__) == (3, ["seen"])
    assert str(type(error)("while reading")) == "while reading"


def test_a_class_that_forbids_subclasses_gives_way_to_its_base():
    error = again(pydantic_core.PydanticCustomError("odd", "It is odd"))
    assert isinstance(error, ValueError) and isinstance(error, bide.StepFailed)
    assert (describe(error), error.type) == ("PydanticCustomError: It is odd", "odd")


def test_classes_of_one_name_are_told_apart():
    teapot, busy = error_class(418), error_class(503)
    kinds = [Missing, Gone, teapot, busy]
    assert [isinstance(again(Gone()), kind) for kind in kinds] == [False, True, False, False]
    assert [isinstance(again(busy()), kind) for kind in kinds] == [False, False, False, True]


def test_a_class_that_each_pass_defines_anew_is_caught(flows):
    @as_flow
    def inline() -> int:
        class Local(Exception):
            pass

        try:
            failing(lambda: Local(7))()
        except Local as error:
            number = error.args[0]
        bide.sleep(1)
        return number

    run = flows.start(inline)
    flows.advance(1)
    assert run.result == 7


VENDOR = """
import enum
Kind, Team = enum.IntEnum("Kind", "SOFT HARD"), enum.Enum("Team", "MAIL")
class VendorError(Exception): ...
class Bounced(VendorError, LookupError):
    retry, kind, team = False, Kind.HARD, Team.MAIL
    code = property(lambda self: 550)
"""


@pytest.fixture
def vendor(tmp_path, monkeypatch):
    """Imports a module. After `vendor.forget()` this process is as one that never did."""
    name = f"vendor_{uuid4().hex}"
    (tmp_path / f"{name}.py").write_text(VENDOR)
    monkeypatch.syspath_prepend(tmp_path)

    def vendor():
        return importlib.import_module(name)

    def forget():
        for kind in vars(sys.modules.pop(name)).values():
            if isinstance(kind, type):
                kind.__module__ = "forgotten"

    vendor.name, vendor.forget = name, forget
    yield vendor
    sys.modules.pop(name, None)


def test_a_class_that_is_not_loaded_reads_the_same_and_is_not_imported(vendor):
    def read(e):
        return describe(e), isinstance(e, LookupError), e.retry, e.code, e.kind == 2, e.kind.name, str(e.kind)

    original = vendor().Bounced("no")
    expected, text = read(original), saved(original)
    vendor.forget()
    assert read(met(text)) == expected
    assert met(text).team is met(text).team
    assert vendor.name not in sys.modules


def test_a_class_that_is_loaded_late_outdates_the_pass_once(vendor):
    text, lookups = saved(vendor().Bounced()), ClassLookups()
    vendor.forget()
    met(text, lookups)
    assert not lookups.outdated()
    kind = vendor().Bounced
    assert lookups.outdated()
    assert isinstance(met(text, lookups), kind)
    assert not lookups.outdated()


def test_a_base_and_then_its_subclass_may_each_be_loaded_late():
    base = type("LateBase", (Exception,), {})
    kind = type("Late", (base,), {})
    text, lookups = saved(kind()), ClassLookups()
    base.__module__ = kind.__module__ = "forgotten"
    loaded = [Exception]
    for name in ("LateBase", "Late"):
        met(text, lookups)
        loaded.append(type(name, (loaded[-1],), {}))
        assert lookups.outdated()


def test_a_value_that_a_deploy_removed_is_missing_and_not_another(monkeypatch):
    text = saved(Declined(51, owed=1))
    monkeypatch.setattr(sys.modules[Reason.__module__], "Reason", enum.Enum("Reason", {"FUNDS": "money"}))
    with not_kept("no longer fits"):
        _ = met(text).reason
    assert met(text).code == 51


def test_attributes_are_secret_and_move_to_a_new_key(flows, settings, client, api, capfd):
    settings.BIDE_ENCRYPTION_KEYS = ["old"]
    secret = uuid4().hex
    fail = failing(lambda: holding(token=secret, when=datetime.now(ZoneInfo("UTC"))))
    run = flows.start(as_flow(fail))
    admin = person("boss")
    admin.is_staff = admin.is_superuser = True
    admin.save()
    client.force_login(admin)
    reader = api("ann")
    pages = [
        client.get(page_url(run.row)),
        reader.get(f"/runs/{run.id}"),
        reader.get(f"/runs/{run.id}/calls"),
    ]
    assert all("Exception: no" in page.content.decode() for page in pages)
    call = Call.objects.get()
    shown = "".join([*(page.content.decode() for page in pages), *capfd.readouterr()])
    assert secret not in shown + call.error
    assert Failure.read(call.error).sealed not in shown

    settings.BIDE_ENCRYPTION_KEYS = ["new"]
    assert str(Failure.read(call.error)) == "Exception: no"
    with pytest.raises(WrongKey):
        met(call.error)
    settings.BIDE_ENCRYPTION_KEYS = ["new", "old"]
    reencrypt()
    settings.BIDE_ENCRYPTION_KEYS = ["new"]
    assert met(Call.objects.get().error).token == secret


def test_an_error_of_the_first_release_replays_as_it_did(flows):
    """It missed `except ValidationError`, and its `args` held only the message."""
    note = bide.step(name="note")(lambda *said: None)
    types = ["pydantic_core._pydantic_core:ValidationError", "builtins:ValueError"]
    first = Failure.read(json.dumps({"types": types, "message": "count: too low", "traceback": ""}))

    @as_flow
    def parked() -> str:
        try:
            failing(ValueError)()
        except pydantic.ValidationError:
            return "another path"
        except ValueError as error:
            note(str(error), error.args)
        bide.sleep(1)
        return "the same path"

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Failure, "of", lambda error: first)
        run = flows.start(parked)
    flows.advance(1)
    assert run.result == "the same path"
    assert met(first.text).args == ("count: too low",)


def test_the_first_release_can_read_what_is_saved_now():
    """It takes exactly these keys, and tries each of the types in turn."""
    for original, name in [(KeyError("a"), "KeyError"), (Exception("'a'"), "StepFailed")]:
        stored = json.loads(saved(original))
        assert list(stored) == ["types", "message", "traceback"]
        error = Failure(**stored).exception(uuid4())
        assert (type(error).__name__, error.args) == (name, ("'a'",))
