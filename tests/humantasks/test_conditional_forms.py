"""Every answer that a conditional schema allows can be given on its page."""

import itertools
import json
import random
from decimal import Decimal
from typing import Annotated, Literal

import pytest
from django.http import QueryDict
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

from humantasks.forms.form_input import FormInput
from humantasks.forms.schemas import saved_form
from humantasks.forms.uploads import Uploader
from humantasks.models import Draft
from tests.humantasks.helpers import YES
from tests.support.api import person, signed_in

KINDS = ["goods", "travel", "other"]
# Each type of field, with values to try.
FIELDS = [
    ({"type": "string"}, ["Oslo", "12"]),
    ({"type": "integer"}, [0, 12]),
    ({"type": "boolean"}, [True, False]),
    ({"enum": ["", " a", 1, "1"]}, ["", " a", 1, "1"]),
    ({"enum": ["x", "y"]}, ["x", "y"]),
    ({"type": "array", "items": {"type": "string"}}, [["p", "q"]]),
    ({"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}, [{"n": 3}]),
]


def random_schema(dice):
    """A schema, and the values to try for each of its fields."""
    tried = {"kind": KINDS}

    def branch():
        fields = {name: dice.choice(FIELDS) for name in dice.sample("abc", dice.randint(1, 2))}
        for name, (_, values) in fields.items():
            tried[name] = tried.get(name, []) + values
        required = [name for name in fields if dice.random() < 0.7]
        return {"properties": {name: node for name, (node, _) in fields.items()}, "required": required}

    def tagged(kind):
        made = branch()
        return made | {"properties": made["properties"] | {"kind": {"const": kind}}}

    def rule():
        test = {"properties": {"kind": {"const": dice.choice(KINDS)}}}
        return dice.choice(
            [
                lambda: {"if": test, "then": branch()},
                lambda: {"if": test, "then": branch(), "else": branch()},
                lambda: {"if": test, "then": rule()},
                lambda: {"allOf": [rule(), rule()]},
                lambda: {"allOf": [branch()]},
                lambda: {"dependentSchemas": {"kind": branch()}},
                lambda: (
                    (made := branch()) | {"dependentRequired": {next(iter(made["properties"])): ["kind"]}}
                ),
                lambda: {dice.choice(["oneOf", "anyOf"]): [tagged(kind) for kind in KINDS]},
            ]
        )()

    top = {"type": "object", "properties": {"kind": {"enum": KINDS}}, "required": ["kind"]}
    return top | {"allOf": [rule()], "unevaluatedProperties": False}, tried


def ways_to_enter(part, path, value):
    """What a person could do in this control to mean this value, as lists of posted pairs."""
    if part.control == "choice":
        return [[(path, key)] for key, (_, one) in part.options.items() if repr(one) == repr(value)]
    if part.control == "checkbox":
        return [[(path, "on")] * value]
    if part.control == "list":
        return [[pair for at, one in enumerate(value) for pair in ((f"{path}#", ""), (f"{path}.{at}", one))]]
    if part.control == "group":
        each = [ways_to_enter(part.parts[name], f"{path}.{name}", one) for name, one in value.items()]
        return [list(itertools.chain(*chosen)) for chosen in itertools.product(*each)]
    return [[(path, str(value))], [(path, json.dumps(value))]]


def read(form, pairs):
    data = QueryDict(mutable=True)
    for name, text in pairs:
        data.appendlist(name, text)
    form.errors.clear()
    form.take_from(data, {}, Uploader(), "default", is_final=True)
    values = form.values()
    return None if form.errors else values


@pytest.mark.parametrize("seed", range(4))
def test_every_answer_that_a_schema_allows_can_be_entered(seed):
    dice, answers = random.Random(seed), 0
    for _ in range(40):
        schema, tried = random_schema(dice)
        form, validator = FormInput(json.loads(saved_form(schema)[0])), Draft202012Validator(schema)
        for _ in range(30):
            answer = {name: dice.choice(values) for name, values in tried.items() if dice.random() < 0.75}
            if validator.is_valid(answer):
                answers += 1
                unticked = {
                    name: False for name, one in form.layout.parts.items() if one.control == "checkbox"
                }
                got = [read(form, pairs) for pairs in ways_to_enter(form.layout, "values", answer)]
                assert unticked | answer in got, (schema, answer)
                assert validator.is_valid(unticked | answer), (schema, answer)
    assert answers > 100


def test_a_choice_that_the_schema_would_refuse_is_not_drawn():
    size = {"type": "integer", "enum": [1, 2, 3, 4, "5"], "not": {"const": 2}}
    schema = {"properties": {"size": size}, "allOf": [{"properties": {"size": {"maximum": 3}}}]}
    assert list(FormInput(schema).layout.parts["size"].options) == ["1", "3"]


KIND_IS_OTHER = {"properties": {"kind": {"const": "other"}}}


@pytest.mark.parametrize(
    "rule",
    [
        {"not": KIND_IS_OTHER},
        {"if": KIND_IS_OTHER, "then": False},
        {"oneOf": [{"properties": {"kind": {"const": kind}}} for kind in KINDS[:2]]},
    ],
)
def test_a_choice_that_rules_out_the_whole_form_is_not_drawn(rule):
    schema = {"properties": {"kind": {"enum": KINDS}}} | rule
    assert list(FormInput(schema).layout.parts["kind"].options) == KINDS[:2]


class Card(BaseModel):
    method: Literal["card"] = "card"
    number: int
    saved: bool = True


class Transfer(BaseModel):
    method: Literal["transfer"]
    number: str
    fee: Decimal
    copies: list[str]


class Payment(BaseModel):
    by: Annotated[Card | Transfer, Field(discriminator="method")]


@pytest.fixture
def ann(db):
    return signed_in(person("ann", groups=["finance"]))


def mistakes(response):
    return {field.name: field.error for field in response.context["mistakes"]}


def test_a_union_of_models_is_one_form_that_drops_nothing(asking, flows, ann):
    page = f"/inbox/{asking(form=Payment).task.id}/"
    assert "Only if “Method” is: transfer." in ann.get(page).text
    assert mistakes(ann.post(page, YES))["values.by.method"] == "Fill this in."
    typed = YES | {"values.by.method": "transfer", "values.by.number": "007"}
    assert mistakes(ann.post(page, typed)) == {"values.by.fee": "Fill this in."}
    typed |= {"values.by.fee": "1,50"}
    assert list(mistakes(ann.post(page, typed | {"values.by.method": "card"}))) == ["values.by.fee"]
    ann.post(page, typed)
    flows.settle()
    assert asking.answers[0].values.by == Transfer(method="transfer", number="007", fee="1.50", copies=[])


def test_a_branch_can_ask_for_money_and_a_secret(asking, flows, ann):
    fields = {"fare": {"type": "number", "format": "money"}, "pin": {"type": "string", "writeOnly": True}}
    form = {
        "properties": {"kind": {"enum": KINDS}},
        "if": {"properties": {"kind": {"const": "travel"}}},
        "then": {"properties": fields, "required": ["fare"]},
    }
    page, typed = f"/inbox/{asking(form=form).task.id}/", {"values.kind": "travel", "values.pin": "hush"}
    ann.post(f"{page}draft/", typed)
    assert "hush" not in Draft.objects.get().content
    assert mistakes(ann.post(page, YES | typed)) == {"values.fare": "Fill this in."}
    ann.post(page, YES | typed | {"values.fare": "19,99"})
    flows.settle()
    assert asking.answers[0].values == {"kind": "travel", "fare": Decimal("19.99"), "pin": "hush"}
