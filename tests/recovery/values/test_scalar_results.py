"""A small scalar result is saved without being read back. Its text is the one that any other value gets."""

import enum
from contextlib import suppress
from typing import Annotated, Any

import pytest
from hypothesis import example, given, settings, strategies as st
from pydantic import Field

from recovery.errors import Invalid
from recovery.values import Codec

ANNOTATIONS = [Any, type(None), bool, int, str, float, int | None, Annotated[int, Field(gt=0)]]


class Grade(enum.IntEnum):
    GOOD = 1


def saved(codec, value):
    with suppress(Invalid):
        return codec.encode_result(value)


@pytest.mark.parametrize("annotation", ANNOTATIONS)
def test_the_short_way_gives_the_same_text_warnings_and_refusals(annotation):
    short, long = Codec(annotation), Codec(annotation)
    long._scalars = frozenset()

    @settings(derandomize=True, deadline=None, database=None)
    @given(st.none() | st.booleans() | st.integers() | st.text(st.characters(max_codepoint=200)))
    @example("\ud800")
    @example("[" * 999)
    @example("x" * 2**20)
    @example(2**63)
    @example(Grade.GOOD)
    def check(value):
        assert saved(short, value) == saved(long, value)

    check()
