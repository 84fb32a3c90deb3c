from collections import Counter
from itertools import islice

import pytest

from tests.chaos import guards, plan


def test_the_seed_decides_the_jobs_and_the_faults():
    def planned(seed):
        return list(islice(plan.jobs(seed), 100)), plan.faults(seed, 200)

    assert planned(1) == planned(1)
    assert all(one != other for one, other in zip(planned(1), planned(2), strict=True))


def test_a_full_plan_has_every_kind_of_fault_and_one_deploy():
    faults = plan.faults(1, 200)
    assert (len(faults), set(faults), faults.count("deploy changed flows")) == (200, set(plan.FAULTS), 1)


def test_a_plan_can_be_kept_to_some_kinds_beside_the_deploy():
    assert Counter(plan.faults(1, 5, "Redis")) == {
        "flush Redis": 2,
        "restart Redis": 2,
        "deploy changed flows": 1,
    }


@pytest.mark.parametrize("name", guards.GUARDS)
def test_each_guard_can_still_be_removed(name):
    assert all(text != (guards.ROOT / path).read_text() for path, text in guards.patched(name).items())
