"""Annotations made at random, each with a way to make its values, and a strict portrait of any value."""

import dataclasses
import enum
import itertools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Sequence
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NotRequired, TypeVar, Union
from uuid import UUID
from zoneinfo import ZoneInfo

import pydantic
from pydantic import (
    AliasChoices,
    AliasPath,
    BaseModel,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    Secret,
    SecretBytes,
    SecretStr,
)
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict

HUSH = "open-sesame"
PARIS = ZoneInfo("Europe/Paris")
T = TypeVar("T")
_numbers = itertools.count()


class Colour(enum.Enum):
    RED = "red"
    PAIR = (1, 2)


class Shade(enum.StrEnum):
    RED = "red"


class Level(enum.IntEnum):
    ONE = 1


class Right(enum.Flag):
    READ = 1
    WRITE = 2


class Box(BaseModel, Generic[T]):
    content: T


LEAVES = {
    int: [0, 1, -7, 2**70],
    float: [1.0, -0.0, 1e-7, 0.1 + 0.2, float("inf"), float("nan")],
    bool: [True, False],
    type(None): [None],
    str: ["", "abcd", "1", "red", "2031-01-02", "a\nb\x00", "**********", '\n{"value":1}'],
    bytes: [b"", b"abcd", b"\x89PNG\xff"],
    Decimal: [Decimal("1.10"), Decimal("1"), Decimal("1E+3"), Decimal("-0.00")],
    Fraction: [Fraction(1, 3)],
    complex: [1 + 2j],
    date: [date(2031, 1, 2)],
    datetime: [
        datetime(2031, 1, 2),  # noqa: DTZ001
        datetime(2031, 3, 29, 9, tzinfo=UTC),
        datetime(2031, 3, 29, 9, tzinfo=PARIS),
        datetime(2031, 10, 26, 2, 30, fold=1, tzinfo=PARIS),
        datetime(2031, 1, 2, tzinfo=timezone(timedelta(hours=-5), "EST")),
        datetime(1900, 1, 2, tzinfo=timezone(timedelta(seconds=561))),
    ],
    time: [time(9), time(9, fold=1), time(9, tzinfo=PARIS)],
    timedelta: [timedelta(days=-1, microseconds=1), timedelta(days=400)],
    UUID: [UUID(int=7)],
    Path: [Path("/a/b")],
    IPv4Address: [IPv4Address("192.0.2.1")],
    Colour: list(Colour),
    Shade: list(Shade),
    Level: list(Level),
    Right: [Right.READ, Right.READ | Right.WRITE],
    Literal["red", 1]: ["red", 1],
    SecretStr: [SecretStr(HUSH), SecretStr("")],
    SecretBytes: [SecretBytes(HUSH.encode() + b"\xff")],
    Secret[Decimal]: [Secret[Decimal](Decimal("7.70"))],
}
KEYS = [int, str, bytes, bool, Decimal, date, UUID, Shade, Level]


@dataclasses.dataclass
class Kind:
    annotation: Any
    value: Callable[[], Any]


class Generator:
    def __init__(self, random):
        self.random = random

    def kind(self, depth):
        if depth == 0 or self.maybe(0.15):
            return self.leaf(LEAVES)
        makers = [self.union, self.container, self.mapping, self.typed_dict, self.named_tuple]
        makers += [self.union, self.model, self.model, self.dataclass, self.wrapper, self.lookalikes]
        return self.random.choice(makers)(depth - 1)

    def maybe(self, chance=0.3):
        return self.random.random() < chance

    def leaf(self, among):
        annotation = self.random.choice(list(among))
        return Kind(annotation, lambda: self.random.choice(LEAVES[annotation]))

    def either(self, members):
        annotation = Union[tuple(one.annotation for one in members)]  # noqa: UP007
        return Kind(annotation, lambda: self.random.choice(members).value())

    def union(self, depth):
        return self.either([self.kind(depth) for _ in range(self.random.randint(2, 3))])

    def several(self, kind):
        return [kind.value() for _ in range(self.random.randint(0, 3))]

    def container(self, depth):
        cls = self.random.choice([list, tuple, deque, set, frozenset, Sequence, "pair"])
        item = (
            self.either([self.leaf(KEYS), self.leaf(KEYS)]) if cls in (set, frozenset) else self.kind(depth)
        )
        if cls == "pair":
            other = self.kind(depth)
            return Kind(tuple[item.annotation, other.annotation], lambda: (item.value(), other.value()))
        annotation = tuple[item.annotation, ...] if cls is tuple else cls[item.annotation]
        return Kind(annotation, lambda: (tuple if cls is Sequence else cls)(self.several(item)))

    def mapping(self, depth):
        cls = self.random.choice([dict, dict, OrderedDict])
        key, item = self.either([self.leaf(KEYS), self.leaf(KEYS)]), self.kind(depth)
        return Kind(
            cls[key.annotation, item.annotation],
            lambda: cls((one, item.value()) for one in self.several(key)),
        )

    def fields(self, depth):
        return {f"field_{n}": self.kind(depth) for n in range(self.random.randint(1, 3))}

    def typed_dict(self, depth):
        fields = self.fields(depth)
        names = {name: f"{name}_{next(_numbers)}" for name in fields}
        hints = {names[name]: kind.annotation for name, kind in fields.items()}
        cls = TypedDict(_name(), hints | {"optional": NotRequired[int]})
        return Kind(cls, lambda: {names[name]: kind.value() for name, kind in fields.items()})

    def named_tuple(self, depth, fields=None):
        fields = fields or self.fields(depth)
        cls = NamedTuple(_name(), [(name, kind.annotation) for name, kind in fields.items()])
        return Kind(cls, lambda: cls(*(kind.value() for kind in fields.values())))

    def lookalikes(self, depth):
        fields, makers = self.fields(depth), [self.model, self.dataclass, self.named_tuple]
        return self.either([self.random.choice(makers)(depth, fields) for _ in range(2)])

    def wrapper(self, depth):
        item = self.kind(depth)
        if self.maybe():
            return Kind(defaultdict[str, list[item.annotation]], lambda: defaultdict(list, a=[item.value()]))
        if self.maybe(0.5):
            cls = pydantic.create_model(_name(), __base__=Box[item.annotation])
            return Kind(cls, lambda: cls.model_construct(content=item.value()))
        cls = pydantic.create_model(_name(), __base__=RootModel[item.annotation])
        return Kind(cls, lambda: cls.model_construct(item.value()))

    def options(self, name):
        return self.random.choice(
            [
                {},
                {},
                {"alias": f"{name}-alias"},
                {"serialization_alias": f"{name}Out"},
                {"validation_alias": f"{name}In"},
                {"validation_alias": AliasPath("nested", name)},
                {"validation_alias": AliasChoices(f"{name}A", f"{name}B")},
                {"exclude": True},
                {"frozen": True},
            ]
        )

    def config(self):
        choices = {
            "strict": [True],
            "extra": ["allow", "forbid"],
            "alias_generator": [to_camel],
            "revalidate_instances": ["always"],
            "ser_json_bytes": ["base64", "hex"],
            "ser_json_inf_nan": ["strings", "constants"],
            "ser_json_timedelta": ["float"],
            "validate_assignment": [True],
        }
        chosen = {name: self.random.choice(values) for name, values in choices.items() if self.maybe(0.15)}
        return ConfigDict(**chosen)

    def model(self, depth, fields=None):
        fields, config = fields or self.fields(depth), self.config()
        hints, body = {}, {"model_config": config, "__module__": __name__}
        optional = {name for name in fields if self.maybe()}
        for name, kind in fields.items():
            default = {"default": kind.value()} if name in optional else {}
            hints[name], body[name] = kind.annotation, Field(**self.options(name), **default)
        hints["cents"], body["cents"] = int, 0
        if self.maybe():
            body["scale"] = pydantic.field_validator("cents")(lambda cls, cents: cents * 100)
        if self.maybe():
            body["add_fee"] = pydantic.model_validator(mode="after")(add_fee)
        if self.maybe():
            body["in_euros"] = pydantic.field_serializer("cents")(
                lambda self, cents: f"{cents / 100:.0f} EUR"
            )
        if self.maybe():
            body["doubled"] = pydantic.computed_field(property(lambda self: self.cents * 2), return_type=int)
        private = self.kind(0) if self.maybe() else None
        if private:
            body["_note"] = PrivateAttr(None)
        cls = made = type(BaseModel)(_name(), (BaseModel,), body | {"__annotations__": hints})
        if self.maybe(0.2):
            fields = fields | {"added": self.kind(0)}
            made = pydantic.create_model(_name(), __base__=cls, added=(fields["added"].annotation, ...))

        def value():
            given = {
                name: kind.value() for name, kind in fields.items() if name not in optional or self.maybe()
            }
            given |= {"cents": 4250} if self.maybe(0.7) else {}
            given |= {"more": self.kind(0).value()} if config.get("extra") == "allow" else {}
            model = made.model_construct(**given)
            if private:
                model.__pydantic_private__["_note"] = private.value()
            return model

        return Kind(cls, value)

    def dataclass(self, depth, fields=None):
        fields = fields or self.fields(depth)
        declared = [
            (name, Annotated[kind.annotation, Field(**self.options(name))]) for name, kind in fields.items()
        ]
        late = self.maybe()
        declared += [("late", int, dataclasses.field(init=False, default=0))] if late else []
        flags = {flag: self.maybe() for flag in ("frozen", "slots", "kw_only")}
        body = {"__post_init__": count_once} if late and self.maybe(0.5) else {}
        body["__pydantic_config__"] = {"extra": "ignore"}  # pydantic would take that of a model around it
        cls = made = dataclasses.make_dataclass(_name(), declared, namespace=body, **flags)
        if self.maybe(0.2):
            fields = fields | {"added": self.kind(0)}
            added = [("added", fields["added"].annotation)]
            made = dataclasses.make_dataclass(
                _name(), added, bases=(cls,), frozen=flags["frozen"], kw_only=True
            )

        def value():
            instance = made(**{name: kind.value() for name, kind in fields.items()})
            if late:
                object.__setattr__(instance, "late", self.random.choice([0, 9]))
            return instance

        return Kind(cls, value)


def add_fee(model):
    vars(model)["cents"] += 30
    return model


def count_once(instance):
    object.__setattr__(instance, "late", 1)


def _name():
    return f"Made{next(_numbers)}"


def portrait(value):
    """Data that is equal only for values that a program could not tell apart."""
    cls = type(value)
    if isinstance(value, BaseModel):
        fields = {name: portrait(part) for name, part in vars(value).items()}
        hidden = portrait([value.model_extra, value.__pydantic_private__])
        return cls, fields, value.model_fields_set, hidden
    if dataclasses.is_dataclass(value):
        return cls, [portrait(getattr(value, field.name)) for field in dataclasses.fields(value)]
    if isinstance(value, Secret | SecretStr | SecretBytes):
        return cls, portrait(value.get_secret_value())
    if isinstance(value, set | frozenset):
        return isinstance(value, set), sorted(repr(portrait(item)) for item in value)
    if isinstance(value, dict):
        return cls, [(portrait(key), portrait(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | deque):
        return cls, [portrait(item) for item in value]
    if isinstance(value, datetime | time):
        name = value.tzname() if isinstance(value.tzinfo, ZoneInfo) or value.tzname() == "EST" else None
        return cls, value.isoformat(), value.fold, getattr(value.tzinfo, "key", None), name
    return cls, repr(value)
