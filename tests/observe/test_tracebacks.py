import asyncio
import json
import threading

import pydantic
import pytest
from django.contrib.auth.models import Group
from pydantic import SecretStr

import bide
from recovery.admin.pages import page_url
from recovery.auth import visibility
from recovery.models import AttemptLog, Call, Run
from recovery.runs.tracebacks import MAX_LENGTH, format_error
from tests.observe.helpers import command, words
from tests.support.flows import as_flow

LINE = 'return {"known": 1}[order]'


def look_up(order: str) -> int:
    return {"known": 1}[order]


async def look_up_later(order: str) -> int:
    await asyncio.sleep(0)
    return look_up(order)


def undone():
    bide.compensate(bide.step(retries=0)(look_up), "A-17")
    raise ValueError("out of stock")


def once(function, **options):
    return bide.step(retries=0, **options)(function)


JOBS = {}


@pytest.fixture(autouse=True)
def _jobs():
    """They must be defined outside the flow, and other tests must not see them."""
    JOBS["step"] = once(look_up, name="step_job", queue="gpu")
    JOBS["effect"] = bide.effect(name="effect_job", queue="gpu")(look_up)


async def in_a_group():
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(once(look_up).aio("A-17"))


async def awaited():
    await once(look_up_later).aio("A-17")


def wrapped():
    try:
        once(look_up)("A-17")
    except KeyError as error:
        raise RuntimeError("no price") from error


def by_a_child():
    bide.child(bide.flow(name="inner")(lambda: once(look_up)("A-17")))


WAYS = {
    "body": lambda: look_up("A-17"),
    "step": lambda: once(look_up)("A-17"),
    "step with a timeout": lambda: once(look_up, timeout=60)("A-17"),
    "effect": lambda: bide.effect(look_up)("A-17"),
    "effect not applied": lambda: bide.effect(not_applied=(KeyError,), retries=0)(look_up)("A-17"),
    "transaction": lambda: bide.transaction(look_up)("A-17"),
    "job": lambda: JOBS["step"]("A-17"),
    "effect's job": lambda: JOBS["effect"]("A-17"),
    "parallel": lambda: bide.map(once(look_up), ["known", "A-17"], concurrency=2),
    "async": awaited,
    "task group": in_a_group,
    "wrapped": wrapped,
    "child": by_a_child,
    "compensation": undone,
}


def everywhere(run, root, reader):
    data = [reader.get(f"/runs/{run.id}").json(), json.loads(command("show", run.id, "--json"))]
    texts = ["\n".join([one["traceback"], *(a["traceback"] for a in one["attempts"])]) for one in data]
    return [*texts, command("show", run.id), words(root.get(page_url(run.row)))]


@pytest.mark.parametrize("way", WAYS)
def test_a_failure_shows_the_users_own_line_to_each_reader(way, flows, root, api, settings, capsys):
    settings.BIDE_PRINT_TRACEBACKS = True
    run = flows.start(as_flow(WAYS[way]))
    flows.advance("1h")
    for text in [capsys.readouterr().err, *everywhere(run, root, api("ann"))]:
        assert f'File "{__file__}", line {look_up.__code__.co_firstlineno + 1}, in look_up' in text
        assert LINE in text
        assert "KeyError: 'A-17'" in text
        assert not [name for name in ("/recovery/runs/", "asgiref", "/threading.py") if name in text]
    assert run.status == "blocked" or LINE in run.traceback
    assert {one.attempt for one in AttemptLog.objects.all()} <= {1}


def test_the_flows_frames_go_on_into_the_steps(flows):
    text = flows.start(as_flow(wrapped)).traceback
    order = ['once(look_up)("A-17")', LINE, "KeyError: 'A-17'", "direct cause", "RuntimeError: no price"]
    assert [text.index(part) for part in order] == sorted(text.index(part) for part in order)
    assert text.count("KeyError: ") == 1


def test_causes_contexts_and_groups_are_shown_and_quoted_values_are_not(flows):
    def fail() -> None:
        errors = []
        for attempt in (
            lambda: look_up("first"),
            lambda: pydantic.TypeAdapter(int).validate_python("4" + "x2"),
        ):
            try:
                attempt()
            except Exception as error:
                errors.append(error)
        try:
            try:
                raise OSError("un" + "told")
            except OSError:
                raise ExceptionGroup("both", errors) from None
        except ExceptionGroup:
            raise RuntimeError("gave up")  # noqa: B904

    text = flows.start(as_flow(lambda: once(fail)())).traceback
    for part in (
        "ExceptionGroup: both",
        "  | KeyError: 'first'",
        "2 of 2",
        "valid integer",
        "During handling",
    ):
        assert text.count(part) == 1
    assert text.endswith("RuntimeError: gave up")
    assert "4x2" not in text
    assert "untold" not in text


def test_each_attempt_keeps_its_traceback_after_a_later_one_succeeds(flows, api):
    orders = ["known", "B-2", "A-1"]
    run = flows.start(as_flow(lambda: bide.step(name="price", retries=2)(lambda: look_up(orders.pop()))()))
    assert "KeyError: 'A-1'" in api("ann").get(f"/runs/{run.id}/calls").json()["items"][0]["traceback"]
    flows.advance("1h")
    shown = api("bob").get(f"/runs/{run.id}").json()
    assert (shown["status"], shown["traceback"]) == ("succeeded", "")
    assert [(one["attempt"], one["traceback"][-5:]) for one in shown["attempts"]] == [
        (1, "'A-1'"),
        (2, "'B-2'"),
    ]


def test_a_timeout_shows_where_the_step_stood(flows):
    release = threading.Event()

    def hang() -> None:
        release.wait(60)

    async def doze() -> None:
        await asyncio.sleep(60)

    try:
        assert "release.wait(60)" in flows.start(as_flow(lambda: once(hang, timeout=0.5)())).traceback
    finally:
        release.set()
    dozing = flows.start(bide.flow(name="g")(lambda: once(doze, timeout=0.5)()))
    assert "await asyncio.sleep(60)" in dozing.traceback


@pytest.mark.django_db(transaction=True)  # a failure is logged at its commit
def test_production_logs_name_the_file_and_hold_no_payload(flows, capfd, caplog, settings):
    settings.BIDE_STEP_LOGS = True
    for number, way in enumerate(WAYS.values()):
        flows.start(bide.flow(name=f"f{number}")(way))
    logged = "".join([*capfd.readouterr(), *(str(record.msg) for record in caplog.records)])
    assert f"{__file__}:{look_up.__code__.co_firstlineno + 1}" in logged
    assert "run failed" in logged
    assert not [payload for payload in ("A-17", "no price", "out of stock") if payload in logged]


def test_secrets_stay_masked_even_where_a_message_quotes_them(flows, root, api, settings, capsys):
    settings.BIDE_PRINT_TRACEBACKS = settings.BIDE_STEP_LOGS = True

    @once
    def sign_in(key: SecretStr) -> None:
        raise OSError(f"refused {key.get_secret_value()}") from KeyError(key.get_secret_value())

    @bide.flow
    def f(key: SecretStr, in_body: bool) -> None:
        (sign_in.__wrapped__ if in_body else sign_in)(key)

    for in_body in (False, True):
        run = flows.start(f, {"key": "first-line\nsecond-line", "in_body": in_body})
        for text in [capsys.readouterr().err, *everywhere(run, root, api(f"ann{in_body}"))]:
            assert "refused ***" in text
            assert "first-line" not in text
            assert "second-line" not in text


def test_control_characters_do_not_reach_a_terminal(flows, settings, capsys):
    settings.BIDE_PRINT_TRACEBACKS = True

    def fail() -> None:
        raise ValueError("\x1b[2J\x9b\r\x00\ud800\x07<b>")

    run = flows.start(as_flow(lambda: once(fail)()))
    for text in (capsys.readouterr().err, command("show", run.id), command("logs", run.id)):
        assert r"ValueError: \x1b[2J\x9b\r\x00\ud800\x07<b>" in text
        assert text.replace("\n", "").isprintable()


def test_only_those_who_may_read_a_runs_values_get_them(flows, api, monkeypatch):
    Group.objects.create(name="hr")
    hidden = bide.flow(name="pay", visible_to=["group:hr"])(lambda: once(look_up)("A-17"))
    run = flows.start(as_flow(lambda: bide.child(hidden)))
    ann, hr, child = api("ann"), api("hal", groups=["hr"]), Run.objects.get(flow="pay")
    assert LINE in hr.get(f"/runs/{run.id}").json()["traceback"]
    assert LINE not in ann.get(f"/runs/{run.id}").json()["traceback"]
    assert ann.get(f"/runs/{child.id}/attempts").status_code == 404

    monkeypatch.setitem(visibility.OF_RUNS, "pay", lambda user, run: False)
    assert hr.get(f"/runs/{child.id}/attempts").status_code == 403
    assert not [path for path in ("", "/calls") if "look_up\\n" in hr.get(f"/runs/{child.id}{path}").text]


def test_what_an_earlier_release_stored_shows_without_its_engine_frames(flows, root, api):
    run = flows.start(as_flow(WAYS["step"]))
    old = (
        '  File "/old/recovery/runs/attempts.py", line 9, in _call\n    value = function()\n    ^^^^\n'
        f'  File "/shop/flows.py", line 78, in inner\n    {LINE}\n'
    )
    AttemptLog.objects.all().delete()
    Run.objects.update(traceback=old)
    Call.objects.update(
        error=json.dumps({"types": ["builtins:KeyError"], "message": "'A-17'", "traceback": old})
    )
    for text in everywhere(run, root, api("ann")):
        assert text.count('"/shop/flows.py", line 78') == 2  # the run's, and the step's
        assert "KeyError: 'A-17'" in text
        assert "function()" not in text


def test_any_error_gives_a_bounded_text():
    looped, wide = ValueError("a"), ExceptionGroup("wide", [ValueError("x" * 5000)] * 5000)
    looped.__cause__ = looped
    deep = chained = ValueError("root")
    for _ in range(2000):
        deep, earlier, chained = ExceptionGroup("deep", [deep]), chained, ValueError("next")
        chained.__cause__ = earlier
    assert format_error(looped) == "ValueError: a"
    for error in (wide, deep, chained):
        assert "cut here" in (text := format_error(error))
        assert len(text) < MAX_LENGTH + 100


@pytest.mark.parametrize("is_on", [True, False])
def test_a_code_mismatch_is_printed_once_for_each_reason(flows, settings, capsys, is_on):
    settings.BIDE_PRINT_TRACEBACKS, settings.BIDE_DEPLOY_GRACE = is_on, "1m"
    quote = bide.step(name="quote")(lambda order: 1)
    run = flows.start(as_flow(lambda: [quote("A"), bide.sleep(1)]))
    as_flow(lambda: [quote("B"), bide.sleep(1)])
    flows.advance(10)
    assert (run.status, capsys.readouterr().err.count("order differs")) == ("queued", is_on)
    as_flow(lambda: bide.effect(name="quote")(lambda order: 1)("A"))
    flows.advance(120)
    assert (run.status, capsys.readouterr().err.count("is now effect")) == ("blocked", is_on)
