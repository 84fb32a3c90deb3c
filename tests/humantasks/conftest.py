from itertools import count

import pytest

import bide
from bide.testing import Started
from recovery.runs.start import start_run
from tests.engagement.conftest import receiver, slack, smtp  # noqa: F401


@pytest.fixture
def asking(flows):
    """Starts a run that asks once and returns the outcome. `asking.answers` has what the flows got."""
    numbers = count()

    def start(title="Pay?", to="group:finance", by=None, workspace="default", **options):
        @bide.flow(name=f"asking-{next(numbers)}")
        def body():
            start.answers.append(bide.ask(title, to, **options))
            return start.answers[-1].outcome

        handle = start_run(body, {}, workspace=workspace, started_by=by and by.pk)
        flows.settle()
        return Started(handle.id)

    start.answers = []
    return start
