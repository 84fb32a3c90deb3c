import copy
import json
import os
import subprocess
import sys
from dataclasses import dataclass

import pytest
from pydantic import BaseModel, TypeAdapter

from recovery.values import Codec, canonical

TEAMS = {"finance", "legal", "sales", "support", "security", "people"}
READ = """
import dataclasses, datetime, enum, pydantic
from recovery.values import Codec

Colour = enum.Enum("Colour", "RED GREEN BLUE CYAN")
Seat = dataclasses.make_dataclass("Seat", [("row", str)], frozen=True)
class Plan(pydantic.BaseModel):
    teams: list[frozenset[frozenset[str]]]
    days: set[datetime.date | None]
    colours: set[Colour]
    seats: set[Seat]
    pairs: set[tuple[int, bytes]]

codec = Codec(Plan)
plan = Plan.model_validate_json('''{"teams": [[["a", "b", "c"], ["d"], ["e", "f"]]], "colours": [1, 2, 3, 4],
    "days": ["2031-01-01", null, "2031-01-02", "2031-01-03"], "pairs": [[1, "a"], [1, "b"], [2, "c"]],
    "seats": [{"row": "a"}, {"row": "b"}, {"row": "c"}]}''')
print(repr(codec.decode(codec.encode(plan, "x"), "x")))
"""


class Invitation(BaseModel):
    teams: set[str]


@dataclass(frozen=True)
class Seat:
    number: int


def saved(annotation, value):
    return Codec(annotation).decode(Codec(annotation).encode(value, "x"), "x")


def test_a_set_has_one_order_in_every_process():
    def read(seed):
        env = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.run([sys.executable, "-c", READ], env=env, check=True, capture_output=True).stdout

    assert read("1") == read("2")


@pytest.mark.parametrize("cls", [set, frozenset])
def test_it_is_still_a_set(cls):
    teams = saved(cls[str], cls(TEAMS))
    assert isinstance(teams, cls) and teams == TEAMS
    assert TypeAdapter(cls[str]).validate_python(teams, strict=True) == TEAMS
    assert canonical(teams, "x") == canonical(TEAMS, "x")
    assert repr(saved(cls[str], cls("a"))) == repr(cls("a"))
    assert saved(cls[str], teams) == TEAMS
    assert cls is set or hash(teams) == hash(cls(TEAMS))


@pytest.mark.parametrize("cls", [set, frozenset])
def test_copies_and_operations_keep_the_order(cls):
    teams, others = saved(cls[str], cls(TEAMS)), set("abcdefgh") | {"legal"}
    made = [
        teams.copy(),
        copy.copy(teams),
        copy.deepcopy(teams),
        teams.union(others),
        teams.difference(others),
    ]
    made += [
        teams | others,
        teams - others,
        teams ^ others,
        teams & TEAMS,
        cls(others) | teams,
        cls(others) - teams,
    ]
    made += [saved(Invitation, Invitation(teams=TEAMS)).model_copy(deep=True).teams]
    assert [list(one) for one in made] == [sorted(one) for one in made]


def test_a_set_that_the_flow_changes_keeps_an_order():
    teams = saved(set[str], set())
    teams |= TEAMS
    assert (teams.pop(), teams.pop()) == ("finance", "legal")
    teams.discard("people")
    teams.add("audit")
    assert list(teams) == ["audit", "sales", "security", "support"]
    assert [teams.pop() for _ in range(4)] == ["sales", "security", "support", "audit"]
    with pytest.raises(KeyError):
        teams.pop()


def test_a_set_whose_order_never_varies_is_the_built_in_one():
    numbers = [100, 8, 3, 17, 64]
    assert type(saved(set[int], set(numbers))) is type(saved(set[Seat], set(map(Seat, numbers)))) is set


def test_the_first_release_and_this_one_read_each_others_sets():
    assert list(Codec(set[str]).decode(json.dumps(sorted(TEAMS)), "x")) == list(set(sorted(TEAMS)))  # noqa: C414
    assert set(json.loads(Codec(set[str]).encode(TEAMS, "x"))) == TEAMS
