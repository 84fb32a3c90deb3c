"""What is converted, what is refused, what is stored, and what a deploy may change."""

import dataclasses
import json
import sys
import threading
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import Decimal
from typing import Annotated, Any
from zoneinfo import ZoneInfo

import pydantic
import pytest
import pytz
from dateutil import tz
from pydantic import AfterValidator, AliasChoices, BaseModel, Field, PrivateAttr, SecretStr, create_model
from typing_extensions import TypedDict

import bide
from recovery.encryption import WrongKey
from recovery.values import JSON, Codec, canonical, same_saved, shown
from tests.recovery.values.generated import HUSH, PARIS, Box, portrait

NINE = datetime(2031, 3, 29, 9, tzinfo=PARIS)


class Payment(BaseModel):
    amount: Decimal


class CardPayment(Payment):
    number: str


@dataclasses.dataclass
class Line:
    price: Decimal
    weight: Annotated[float, Field(gt=0)] = 1.0


class Client(BaseModel):
    name: str = "a"
    _lock: Any = PrivateAttr(default_factory=threading.Lock)
    _extra: Any = None


class Login(BaseModel):
    token: SecretStr = Field(min_length=11)

    @pydantic.field_serializer("token", when_used="json")
    def reveal(self, token):
        return token.get_secret_value()


class Birthday(pydantic.Secret[date]):
    def _display(self):
        return f"{self.get_secret_value().year}-**-**"


class Patient(BaseModel):
    born: Birthday

    @pydantic.field_serializer("born")
    def reveal(self, born):
        return born.get_secret_value().isoformat()


class Scan(BaseModel):
    data: bytes
    zone: ZoneInfo


class Summer(tzinfo):
    def utcoffset(self, moment):
        return moment and timedelta(hours=2)

    def dst(self, moment):
        return None

    def tzname(self, moment):
        return "summer"


def through(annotation, value):
    codec = Codec(annotation)
    return codec.decode(codec.encode(value, "x"), "x")


@pytest.mark.parametrize(
    ("annotation", "value", "text"),
    [
        (Any, {"a": [1, 1.0, None, "é\n"]}, '{"a":[1,1.0,null,"é\\n"]}'),
        (Any, (Decimal("1.10"), NINE, {1: b"\xff"}), '["1.10","2031-03-29T09:00:00+01:00",{"1":"_w=="}]'),
        (Any, CardPayment(amount=1, number="4"), '{"amount":"1","number":"4"}'),
        (dict, {1: Decimal(2)}, '{"1":"2"}'),
        (Sequence, (Decimal(2),), '["2"]'),
        (dict[str, Any] | None, {"at": NINE}, '{"at":"2031-03-29T09:00:00+01:00"}'),
        (datetime, NINE.astimezone(UTC), '"2031-03-29T08:00:00Z"'),
        (bytes, b"\xff", '"_w=="'),
        (float, float("inf"), "Infinity"),
        (Decimal, 5, '"5"'),
        (Payment, {"amount": 5}, '{"amount":"5"}'),
        (Line, Line(Decimal(5), 2), '{"price":"5","weight":2.0}'),
        (Iterable[int], iter([1, 2]), "[1,2]"),
    ],
)
def test_what_reads_back_is_stored_as_the_first_release_stored_it(annotation, value, text):
    assert Codec(annotation).encode_result(value) == (text, [])


@pytest.mark.parametrize(
    ("annotation", "value", "back"),
    [
        (Any, (Decimal("1.10"), {1: 2}), ["1.10", {"1": 2}]),
        (Any, {"login": Login(token=HUSH), 1: (2,)}, {"login": {"token": SecretStr(HUSH)}, "1": [2]}),
        (list[int], (1, "2"), [1, 2]),
        (Line, Line(5, 2), Line(Decimal(5), 2.0)),
        (list[Line], [Line("1.10")], [Line(Decimal("1.10"))]),
        (Box[datetime], {"content": NINE}, Box[datetime](content=NINE)),
        (Box[Any], Box[Any](content=(Decimal(1),)), Box[Any](content=(Decimal(1),))),
        (Box, Box[int](content=1), Box[int](content=1)),
        (Annotated[int, AfterValidator(lambda euros: euros * 100)], 42, 4200),
        (Iterable[datetime], [NINE], [NINE]),
        (Login, {"token": HUSH}, Login(token=HUSH)),
        (Birthday, date(2000, 1, 2), Birthday(date(2000, 1, 2))),
        (Patient, {"born": "2000-01-02"}, Patient(born="2000-01-02")),
        (Scan, {"data": b"\xff", "zone": "Europe/Paris"}, Scan(data=b"\xff", zone=PARIS)),
        (BaseModel, CardPayment(amount=1, number="4"), CardPayment(amount=1, number="4")),
        (defaultdict[str, int], defaultdict(lambda: 0, a=1), defaultdict(int, a=1)),
    ],
)
def test_a_value_is_converted_to_its_annotation_once(annotation, value, back):
    assert portrait(through(annotation, value)) == portrait(back)


def client_with(extra):
    client = Client()
    client._extra = extra
    return client


@pytest.mark.parametrize(
    ("annotation", "value", "cause"),
    [
        (datetime, datetime(2031, 1, 1, tzinfo=Summer()), "use zoneinfo.ZoneInfo"),
        (Client, client_with(object()), "_extra: this object comes back as NoneType"),
        (Any, {1: "a", "1": "b"}, "two keys of a dict are the same"),
        (defaultdict[str, int], defaultdict(lambda: 7, a=1), "comes back with another factory"),
        (dict, {1: "a", "1": "b"}, "two keys of a dict are the same"),
    ],
)
def test_what_cannot_be_kept_is_refused_as_an_input_and_converted_as_a_result(annotation, value, cause):
    codec = Codec(annotation)
    with pytest.raises(bide.Invalid, match=cause):
        codec.encode(value, "input")
    text, warnings = codec.encode_result(value)
    assert cause in warnings[-1]
    assert codec.decode(text, "result")


def test_a_class_that_another_process_would_lack_is_not_relied_on():
    codec = Codec(Payment)

    class Local(Payment):
        fee: int

    text, (warning,) = codec.encode_result(Local(amount=1, fee=2))
    assert "this Local comes back as Payment (define Local at the top of a module)" in warning
    assert codec.decode(text, "result") == Payment(amount=1)


@pytest.mark.parametrize(
    ("value", "tomorrow"),
    [
        (NINE.replace(tzinfo=tz.gettz("Europe/Paris")), "09:00+0200"),
        (pytz.timezone("Europe/Paris").localize(NINE.replace(tzinfo=None)), "09:00+0100"),
    ],
)
def test_another_librarys_zone_keeps_its_arithmetic(value, tomorrow):
    later = [moment + timedelta(days=1) for moment in (value, through(datetime, value))]
    assert [f"{moment:%H:%M%z}" for moment in later] == [tomorrow] * 2


def test_a_lock_that_a_model_makes_for_itself_is_made_again():
    assert through(Client, client_with((1,)))._extra == (1,)


@pytest.mark.parametrize(("line", "field"), [(Line("much"), "price"), (Line(Decimal(1), -1.0), "weight")])
def test_an_instance_that_breaks_its_own_rules_is_refused_except_as_a_flows_result(line, field):
    for save in (lambda: Codec(Line).encode(line, "result"), lambda: Codec(Line).encode_result(line)):
        with pytest.raises(bide.Invalid, match=f"result.{field}"):
            save()
    text, (warning,) = Codec(Line, final=True).encode_result(line)
    assert (Codec(Line).decode(text, "result"), field in warning) == (line, True)


def test_what_a_model_hides_is_neither_shown_nor_stored_in_the_clear():
    Excluding = create_model("Excluding", password=(str, Field("", exclude=True)))
    for annotation, value in [
        (Login, Login(token=HUSH)),
        (Payment, CardPayment(amount=1, number=HUSH)),
        (Client, client_with(HUSH)),
        (Excluding, Excluding(password=HUSH)),
    ]:
        assert HUSH not in Codec(annotation).encode(value, "x")
    assert shown(Codec(Login).encode(Login(token=HUSH), "x")) == {"token": "**********"}


def test_a_wrong_key_is_not_taken_for_a_bad_value(settings):
    text = JSON.encode(SecretStr(HUSH), "x")
    settings.SECRET_KEY = "another"
    with pytest.raises(WrongKey):
        JSON.decode(text, "x")
    assert shown(text) == "**********"


def test_equal_secrets_are_the_same_and_others_are_not():
    one, two = SecretStr("1"), SecretStr("2")
    texts = [
        JSON.encode(data, "x") for data in ({"a": one, "b": two}, {"b": two, "a": one}, {"a": two, "b": two})
    ]
    assert (same_saved(texts[0], texts[1]), same_saved(texts[0], texts[2])) == (True, False)


def test_outside_text_cannot_pass_for_corrections_or_for_a_secret():
    stolen = JSON.encode(SecretStr(HUSH), "x")
    for forged in (stolen, stolen.split("\n"), {"value": ["exact", "Decimal", "9"]}, '1\n{"value":2}'):
        assert through(Any, forged) == forged
    assert through(SecretStr, stolen).get_secret_value() == stolen


def test_stored_text_imports_nothing():
    text = '1\n{"value":["parts","this:Zen",[]]}'
    with pytest.raises(bide.Invalid, match="Zen, which is not loaded: import this"):
        JSON.decode(text, "x")
    assert "this" not in sys.modules


def test_the_first_releases_text_reads_as_it_did_and_keeps_its_digest():
    old = Codec(tuple[SecretStr, datetime]).decode('["**********","2031-03-29T09:00:00+01:00"]', "x")
    assert (old[0].get_secret_value(), old[1].utcoffset()) == ("**********", timedelta(hours=1))
    new = through(tuple[SecretStr, datetime], (HUSH, NINE))
    assert canonical(old, "x") == canonical(new, "x") == '["**********","2031-03-29T09:00:00+01:00"]'


def test_bytes_in_a_model_in_a_deque_have_a_digest():
    assert canonical(deque([Box[bytes](content=b"\xff")]), "x") == '[{"content":"_w=="}]'


def test_stored_corrections_keep_their_meaning():
    corrections = [
        [0, ["exact", "datetime", ["2031-03-29T09:00:00", "Europe/Paris", 0]]],
        [1, ["parts", "moved:CardPayment", [["amount", ["exact", "Decimal", "1"]], ["number", "4"]]]],
    ]
    text = f'["2031-03-29T09:00:00+01:00",{{"amount":"1"}}]\n{json.dumps({"value": ["edit", corrections]})}'
    back = Codec(tuple[datetime, Payment]).decode(text, "x")
    assert portrait(back) == portrait((NINE, CardPayment(amount=1, number="4")))


@pytest.mark.parametrize("data", [b"text", b"\xff"])
def test_a_deploy_may_add_and_drop_fields_but_not_make_the_value_misfit(data):
    def booking(**fields):
        return Codec(create_model("Booking", data=(bytes, ...), **fields))

    first = create_model(
        "Booking", data=(bytes, ...), at=(datetime, ...), key=(SecretStr, Field(min_length=11))
    )
    text = Codec(first).encode(first(data=data, at=NINE, key=HUSH), "x")
    back = booking(at=(datetime, ...), seats=(int, 2)).decode(text, "x")
    assert (back.data, back.at.tzinfo, back.seats, hasattr(back, "key")) == (data, PARIS, 2, False)
    for changed in ({"at": (str, ...)}, {"at": (int, ...)}, {"seats": (int, ...)}):
        with pytest.raises(bide.Invalid):
            booking(**changed).decode(text, "x")


@pytest.mark.parametrize("shortest", [1, 11])
def test_a_renamed_secret_is_not_left_as_its_mask(shortest):
    before = create_model("Account", key=(SecretStr, Field(min_length=shortest)))
    renamed = Field(SecretStr(""), min_length=shortest, validation_alias=AliasChoices("token", "key"))
    text = Codec(before).encode(before(key=HUSH), "x")
    back = Codec(create_model("Account", token=(SecretStr, renamed))).decode(text, "x")
    assert back.token.get_secret_value() == HUSH


class Address(TypedDict):
    city: str


@pytest.mark.parametrize(
    ("annotation", "value", "place"),
    [
        (Address, {"city": "Lyon", "zip": "69"}, "result.zip"),
        (Payment, {"amount": 5, "currency": "EUR"}, "result.currency"),
        (dict[str, list[Line]], {"a": [{"price": 1, "tax": 2}]}, "result.a.0.tax"),
    ],
)
def test_a_key_that_the_annotation_drops_gives_a_warning(annotation, value, place):
    _, warnings = Codec(annotation).encode_result(value)
    assert warnings == [f"Saving changed {place}: its annotation has no place for this key."]


def test_a_key_that_is_read_through_an_alias_or_converted_is_not_dropped():
    model = create_model("Bill", cents=(int, Field(alias="amount")), by_day=(dict[date, int], ...))
    assert Codec(model).encode_result({"amount": 5, "by_day": {"2031-01-02": 1}})[1] == []


@dataclasses.dataclass(frozen=True)
class Seat:
    row: int


def test_a_record_can_be_a_key():
    assert through(dict[Seat, int], {Seat(1): 2}) == {Seat(1): 2}
