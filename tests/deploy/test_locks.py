"""requirements.txt is what running needs. requirements-dev.txt adds the tools, with the same pins."""

import tomllib

import pytest
from packaging.requirements import Requirement

from tests.support.cluster import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
RUNTIME, DEV = "requirements.txt", "requirements-dev.txt"


def pins(lock):
    return {tuple(line.split()[0].split("==")) for line in (ROOT / lock).read_text().splitlines()}


def declared(*extras):
    return [Requirement(line) for extra in extras for line in PROJECT["optional-dependencies"][extra]]


DEPENDENCIES = [*map(Requirement, PROJECT["dependencies"]), *declared("otel")]
TOOLS = declared("dev", "testing", "langchain", "openai-agents", "pydantic-ai")


def test_the_locks_agree():
    assert pins(RUNTIME) <= pins(DEV), "Run `make lock`."


@pytest.mark.parametrize(("lock", "requirements"), [(RUNTIME, DEPENDENCIES), (DEV, TOOLS)])
def test_a_lock_satisfies_what_is_declared(lock, requirements):
    versions = dict(pins(lock)) | {"bide": PROJECT["version"]}
    unmet = [
        one for one in requirements if one.name not in versions or versions[one.name] not in one.specifier
    ]
    assert not unmet, "Run `make lock`."


def test_the_runtime_lock_holds_no_development_tool():
    tools = {tool.name for tool in TOOLS + declared("bench")} - {needed.name for needed in DEPENDENCIES}
    assert not tools & dict(pins(RUNTIME)).keys()
