import pytest

from humantasks.agents import tools


@pytest.fixture(autouse=True)
def _forget_tools():
    before = {name: dict(found) for name, found in tools.TOOLS.items()}
    yield
    tools.TOOLS.clear()
    tools.TOOLS.update(before)


@pytest.fixture
def ann(api):
    return api("ann", groups=["finance"])
