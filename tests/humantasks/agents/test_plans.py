import hashlib
import json
from dataclasses import replace

import pytest
from hypothesis import assume, given, strategies as st

from humantasks.agents.display import editable, marked_up, with_code_points
from humantasks.agents.plans import Arguments, Plan, tool_name
from recovery.errors import Invalid

names = st.text(st.characters(codec="utf-8", min_codepoint=33), min_size=1, max_size=6).filter(str.strip)
leaves = st.none() | st.booleans() | st.integers() | st.floats(-1e15, 1e15) | st.text()
values = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner, max_size=3)
)
objects = st.dictionaries(names, values, min_size=1, max_size=4)


def hashed(arguments, secret=()):
    return Plan("refund", "A-17", "high", Arguments.of(arguments, secret)).hash("standard", 1, None)


def shuffled(value, random):
    if isinstance(value, dict):
        return {key: shuffled(value[key], random) for key in random.sample(list(value), len(value))}
    return [shuffled(item, random) for item in value] if isinstance(value, list) else value


def same(one, other):
    """As JSON values: 1 is 1.0, and is not true."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(same, one, other))
    return one == other and isinstance(one, bool) == isinstance(other, bool)


def changed(value, new, random):
    """With one value, at any depth, replaced."""
    if isinstance(value, dict | list) and value:
        copy = value.copy()
        at = random.choice(list(value)) if isinstance(value, dict) else random.randrange(len(value))
        copy[at] = changed(value[at], new, random)
        return copy
    return new


@given(objects, st.randoms(), st.sampled_from([None, 0, 4, "\t"]), st.booleans())
def test_key_order_spacing_and_escapes_never_change_a_hash(arguments, random, indent, escaped):
    text = json.dumps(
        shuffled(arguments, random), indent=indent, separators=(" ,", " :  "), ensure_ascii=escaped
    )
    assert hashed(text) == hashed(arguments)


@given(objects, values, st.randoms(), st.booleans())
def test_any_change_of_value_changes_the_hash(arguments, new, random, secret):
    other = changed(arguments, new, random)
    assume(not same(arguments, other))
    hidden = list(arguments) if secret else []
    assert hashed(other, hidden) != hashed(arguments, hidden)


def test_values_that_look_alike_have_different_hashes():
    long = 2**63
    alike = [
        1,
        "1",
        True,
        None,
        "null",
        [1],
        "é",
        "e\u0301",
        "a",
        "a\u200b",
        long,
        long + 1,
        str(long),
        [long, "1"],
    ]
    assert len({hashed({"a": value}) for value in alike}) == len(alike)


def test_the_hash_is_that_of_the_documented_text_and_covers_every_part():
    plan = Plan("refund", "A-17", "high", Arguments.of('{"cents": 9e2}'))
    text = (
        f'{{"arguments":{{"cents":"{hashlib.sha256(b"900").hexdigest()}"}},"policy":{{"id":"p","version":1}},'
        '"replaces":null,"risk":"high","target":"A-17","tool":"refund"}'
    )
    assert plan.hash("p", 1, None) == hashlib.sha256(text.encode()).hexdigest()
    others = [replace(plan, tool="pay"), replace(plan, target="A-18"), replace(plan, risk="low")]
    hashes = [other.hash("p", 1, None) for other in [plan, *others]]
    assert len({*hashes, plan.hash("q", 1, None), plan.hash("p", 2, None), plan.hash("p", 1, "x")}) == 7


def test_a_secret_cannot_be_guessed_from_its_digest():
    assert Arguments.of({"pin": 1234}, ["pin"]).digests() != Arguments.of({"pin": 1234}).digests()


@pytest.mark.parametrize(
    "text",
    [
        '{"a": 1, "a": 2}',
        '{"a": NaN}',
        '{"a": 1e999}',
        "[1]",
        "{",
        '{"a": "\\ud800"}',
        '{"a":' + "[" * 5000,
        '{"": 1}',
    ],
)
def test_arguments_with_no_one_meaning_are_refused(text):
    with pytest.raises(Invalid, match="arguments"):
        hashed(text)


def test_a_tool_has_one_spelling():
    assert {tool_name(name) for name in ["send_mail", " Send Mail ", "\uff53end_MAIL"]} == {"send_mail"}
    with pytest.raises(Invalid):
        tool_name("send\u200bmail")


@pytest.mark.parametrize("char", "\u202e\u2066\u200b\u200d\ufeff\u00ad\u00a0\u3164\ufe0f\U000e0041\x00\r\x1b")
def test_an_unseen_character_is_shown_by_its_code(char):
    for show in (marked_up, with_code_points):
        assert f"U+{ord(char):04X}" in show(f"a{char}b") and char not in show(f"a{char}b")
    assert char not in editable({"a": char}) and json.loads(editable({"a": char})) == {"a": char}


def test_ordinary_text_in_any_script_is_left_alone_and_markup_is_escaped():
    assert marked_up("Zoë 東京 مرحبا <b>") == "Zoë 東京 مرحبا &lt;b&gt;"
