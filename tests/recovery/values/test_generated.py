"""Whatever the annotation and the value, the value comes back as it went in."""

import json
import random

import pytest

from recovery.values import Codec, canonical, shown, shown_text
from tests.recovery.values.generated import HUSH, Generator, portrait


def cases(seeds):
    for seed in seeds:
        kind = Generator(random.Random(seed)).kind(3)
        codec = Codec(kind.annotation)
        for _ in range(3):
            yield seed, codec, kind.value()


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 100, 200])
def test_a_value_comes_back_whole(first):
    for seed, codec, value in cases(range(first, first + 100)):
        before = portrait(value)
        text, warnings = codec.encode_result(value)
        back = codec.decode(text, "result")
        assert (seed, warnings, portrait(back)) == (seed, [], before)
        assert portrait(value) == before, "saving changed the caller's own object"
        assert canonical(back, "x") == canonical(value, "x")
        assert HUSH not in text
        assert json.dumps(shown(text), allow_nan=False)
        if "\n" in text:
            assert (
                codec.runs_users_code or not reads_as(codec, shown_text(text), before) or HUSH in repr(before)
            ), "needless corrections"


def reads_as(codec, text, wanted):
    try:
        return portrait(codec.decode(text, "result")) == wanted
    except Exception:
        return False
