"""Exported histories: no secret is in one, and it replays with no database or says why it cannot."""

import base64
import json
from decimal import Decimal
from pathlib import Path
from typing import Literal

import pytest
from pydantic import BaseModel, Field, Secret, SecretBytes, SecretStr

import bide
from bide.testing import ReplayError, replay
from recovery.values import canonical, digest
from tests.recovery.replays import sample_flows
from tests.recovery.replays.support import command, deploy, exported, replayed

FIXTURE = Path(__file__).with_name("history_v1.json")
TOKEN = 'hunter2-"sëcret"-value'


class Login(BaseModel):
    user: str
    password: SecretStr
    key: SecretBytes = SecretBytes(b"hunter2-bytes")
    pin: Secret[int] = Secret[int](73519264)
    hint: str = Field("", exclude=True)


@bide.step
def log_in() -> Login:
    return Login(user="ana", password="hunter2-result", hint="hunter2-hint")


@bide.step
def refused() -> None:
    error = ValueError("cannot reach postgres://ana:hunter2-url@db/x")
    error.headers, error.status = {"Authorization": "Bearer hunter2-header"}, 401
    raise error


@bide.effect
def send(text: str, amount: int = 1) -> str:
    return f"sent {text}"


def assert_no_secret(path):
    text = path.read_text()
    for secret in ("hunter2", "brl_", "gAAAAA", "73519264", base64.b64encode(b"hunter2-b").decode()):
        assert secret not in text
    return text


def test_secrets_are_left_out_everywhere_and_the_replay_still_compares(flows, tmp_path, settings):
    amount = [1]

    def body(token: SecretStr, link: str):
        login = log_in()
        bide.compensate(send, token.get_secret_value())
        try:
            refused()
        except ValueError as error:
            status = error.status
        paid = bide.receive("paid", returns=Login)
        answer = bide.ask("Log in?", "group:finance", details=token.get_secret_value())
        sent = send(f"{token.get_secret_value()} {bide.callback().url} {link} {login.hint}", amount[0])
        return [status, sent, login.password, paid.password.get_secret_value(), answer.outcome]

    run = flows.start(deploy(body), {"token": TOKEN, "link": "https://x.example/?token=hunter2-query"})
    flows.signal("paid", Login(user="bo", password="hunter2-signal"))
    flows.approve(run.task)
    text = assert_no_secret(path := exported(run, tmp_path))
    assert digest(canonical({"text": TOKEN}, "guess")) not in text
    settings.SECRET_KEY = "another deployment's"
    outcome = replay(path)
    assert (outcome.verdict, outcome.result[0], outcome.notes) == ("same_result", 401, [])
    amount[0] = 2
    with pytest.raises(ReplayError, match="amount differs"):
        replay(path)


def test_a_launchs_environment_is_left_out(flows, tmp_path):
    def body(token: str):
        bide.launch(["true"], env={"TOKEN": token})

    run = flows.start(deploy(body), {"token": "hunter2-launch"})
    assert_no_secret(path := exported(run, tmp_path))
    assert replay(path).calls == ["launch"]


@pytest.mark.slow
@pytest.mark.parametrize("secret", [[], ["order"]])
def test_an_agents_turns_replay_unless_its_tool_has_a_secret_argument(flows, tmp_path, secret):
    from pydantic_ai import Agent

    @bide.tool(approvers="group:finance", secret=secret)
    def refund(order: Literal["hunter2-order"]) -> str:
        """Refund an order."""
        return "refunded"

    run = flows.start(deploy(lambda: bide.run_agent(Agent("test", tools=[refund]), "Refund it")))
    for verdict in ("waits", "same_result"):
        path = exported(run, tmp_path)
        assert (replayed(run)["verdict"], replayed(path)["verdict"]) == (
            verdict,
            "unsure" if secret else verdict,
        )
        assert ("hunter2" in path.read_text()) is not bool(secret)
        for task in run.tasks:
            flows.approve(task)


def encodes(token: SecretStr):
    return send(base64.b64encode(token.get_secret_value().encode()).decode()) and 1


def decides(token: SecretStr):
    return token.get_secret_value().startswith("hunter")


def unlocks(token: SecretStr):
    @bide.tool(approvers="group:finance", secret=["pin"])
    def unlock(pin: str) -> None: ...

    unlock(token.get_secret_value())


@pytest.mark.parametrize("body", [encodes, decides, unlocks])
def test_a_flow_that_depends_on_a_secret_is_neither_a_match_nor_a_divergence(flows, tmp_path, body):
    run, path = flows.start(deploy(body), {"token": TOKEN}), tmp_path / "run.json"
    assert "cannot be replayed" in command("runs", "export", run.id, "-o", path)[2]
    assert_no_secret(path)
    with pytest.raises(ReplayError, match="secret that the export left out") as raised:
        replay(path)
    assert raised.value.outcome.verdict == "unsure"


def test_standard_output_is_the_history_alone(flows, tmp_path, capsys):
    run = flows.start(deploy(lambda: print("hello")))
    capsys.readouterr()
    (path := tmp_path / "run.json").write_text(command("runs", "export", run.id)[1])
    assert (capsys.readouterr().out, replay(path).verdict) == ("", "same_result")


def test_a_history_too_large_to_keep_in_memory_is_exported_whole(flows, tmp_path, monkeypatch):
    monkeypatch.setattr("recovery.runs.outcomes.MEMORY", 1000)
    large = bide.step(name="large")(lambda letter: letter * 900)
    run = flows.start(deploy(lambda: [large(letter)[-1] for letter in "abc"]))
    assert replay(exported(run, tmp_path)).result == ["a", "b", "c"]


@pytest.fixture
def _sample():
    bide.flow(name="sample.order")(sample_flows.order.function)


@pytest.mark.usefixtures("_sample")
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_version_1_replays_with_no_database_however_it_was_saved(tmp_path, encoding):
    text = json.dumps(json.loads(FIXTURE.read_text()), indent=4, sort_keys=True).replace("\n", "\r\n")
    (path := tmp_path / "run.json").write_bytes(text.encode(encoding))
    assert replay(path).result == {"by": "tester", "receipt": "charged 65 with left-out-1"}


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (lambda text: text[:900], "cut short"),
        (lambda text: "", "not JSON"),
        (lambda text: "[]", "not a run's history"),
        (lambda text: text.replace("charged 65", "charged 66"), "has been changed"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "Upgrade Bide"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(tmp_path, change, said):
    (path := tmp_path / "run.json").write_text(change(FIXTURE.read_text()))
    with pytest.raises(bide.BideError, match=said):
        replay(path)


class Confirmation(BaseModel):
    amount: Decimal
    otp: SecretStr = Field(min_length=6, max_length=6)
    pin: Secret[int]
    times: int = 3


@pytest.mark.parametrize("is_used", [False, True])
def test_an_answer_with_a_secret_replays_without_it(flows, tmp_path, is_used):
    @bide.effect
    def confirm(otp: SecretStr, amount: Decimal, times: int) -> str:
        return f"{amount} with {otp.get_secret_value()}"

    def body():
        values = bide.ask("Pay?", "group:finance", form=Confirmation).values
        return confirm(values.otp, values.amount, values.times) if is_used else "done"

    run = flows.start(deploy(body))
    flows.approve(run.task, values={"amount": "10.50", "otp": "998877", "pin": 73519264})
    path = exported(run, tmp_path / "new/folder")
    assert "998877" not in assert_no_secret(path)
    outcome = replay(path)
    assert outcome.verdict == "same_result"
    assert outcome.result.startswith("10.50 with left-out-" if is_used else "done")
