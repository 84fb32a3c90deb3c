"""A secret that a run has met is masked in its logs, tracebacks and reason, however it is spelt."""

import json
import sys
from urllib.parse import quote

import pytest
from pydantic import BaseModel, SecretStr

import bide
from recovery.models import Evidence
from recovery.values.secrets import MASK, MetSecrets, mask_text
from tests.observe.helpers import command
from tests.recovery.replays.support import deploy, exported, replayed

SECRET = 'pä"ss\\WORD77'


class Login(BaseModel):
    password: SecretStr


@pytest.fixture(autouse=True)
def _logs_on(settings, monkeypatch):
    settings.BIDE_STEP_LOGS = True
    for name in ("stdout", "stderr"):  # so that they are put back
        monkeypatch.setattr(sys, name, getattr(sys, name))


@pytest.mark.parametrize("secret", [SECRET, "it's-WORD77"])
def test_each_spelling_is_masked(secret):
    met = MetSecrets()
    met.add({"key": SecretStr(secret)})
    quoted = json.dumps([secret])
    for text in (
        quoted,
        json.dumps(quoted),
        repr(quoted),
        ascii(secret),
        repr(secret.encode()),
        quote(secret),
    ):
        assert mask_text(text, met.texts).strip("b[]'\"\\") == MASK


@pytest.mark.parametrize("source", ["input", "step", "branch", "argument", "signal", "answer"])
def test_a_secret_is_masked_after_it_was_taken_out_of_its_type(flows, tmp_path, source):
    caught = []

    @bide.step
    def fetch() -> SecretStr:
        return SecretStr(SECRET)

    @bide.step
    def check(key: SecretStr) -> None:
        pass

    @bide.step(retries=0)
    def call(header: str) -> None:
        print(json.dumps({"Authorization": header}))
        raise OSError(f"refused {header}")

    sources = {
        "step": fetch,
        "branch": lambda: bide.gather(fetch)[0],
        "argument": lambda: check(key := SecretStr(SECRET)) or key,
        "signal": lambda: bide.receive("login", returns=Login).password,
        "answer": lambda: bide.ask("Log in?", "group:finance", form=Login).values.password,
    }

    def body(given: SecretStr | None = None):
        secret = (given or sources[source]()).get_secret_value()
        try:
            call("Bearer " + secret)
        except OSError as error:
            caught.append(str(error))
        return int(secret)

    run = flows.start(deploy(body), {"given": SECRET} if source == "input" else {})
    if source == "signal":
        flows.signal("login", {"password": SECRET})
    if source == "answer":
        flows.approve(run.task, values={"password": SECRET})
    assert run.logs("call") == f'{{"Authorization": "Bearer {MASK}"}}\n'
    shown, again = command("show", run.id), replayed(run)
    assert f"refused Bearer {MASK}" in shown
    assert f"base 10: '{MASK}'" in shown
    assert "WORD77" not in shown + command("show", run.id, "--json") + json.dumps(again)
    assert (again["verdict"], set(caught)) == ("same_failure", {f"refused Bearer {SECRET}"})
    if source in ("input", "step", "answer"):
        path = exported(run, tmp_path)
        assert "WORD77" not in path.read_text()
        assert replayed(path)["verdict"] == "same_failure"


def test_the_evidence_of_an_effect_that_raised_is_masked(flows):
    @bide.effect
    def pay(key: SecretStr) -> None:
        raise OSError(f"refused {key.get_secret_value()}")

    flows.start(deploy(lambda: pay(SecretStr(SECRET))))
    (saved,) = map(str, Evidence.objects.values())
    assert (f"refused {MASK}" in saved, "WORD77" in saved) == (True, False)
