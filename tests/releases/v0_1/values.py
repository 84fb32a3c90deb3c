"""Values of many types. A run for each saves it as a result, and has it in the digests of two calls."""

import dataclasses
from collections import deque
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, ConfigDict, Field, HttpUrl, RootModel, SecretStr, computed_field
from pydantic.alias_generators import to_camel
from typing_extensions import TypedDict


class Colour(Enum):
    RED = "red"


class Size(IntEnum):
    LARGE = 3


class Tier(StrEnum):
    GOLD = "gold"


class Line(BaseModel):
    sku: str
    price: Decimal
    tags: set[str] = set()


class Order(BaseModel):
    lines: list[Line]
    due: date | None = None

    @computed_field
    @property
    def total(self) -> Decimal:
        return sum(line.price for line in self.lines)


class Discounted(Line):
    percent: int


class Aliased(BaseModel):
    order_id: int = Field(alias="orderId")


class Camel(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True)
    first_name: str


class Renamed(BaseModel):
    count: int = Field(0, serialization_alias="n")


class Open(BaseModel, extra="allow"):
    known: int


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Approved(BaseModel):
    by: str


class Declined(BaseModel):
    by: str


class Login(BaseModel):
    user: str
    password: SecretStr


class Attachment(BaseModel):
    content: bytes


@dataclasses.dataclass(frozen=True)
class Parcel:
    weight: Decimal
    sent: date
    label: bytes = b""


class Point(NamedTuple):
    x: int
    y: float


class Row(TypedDict):
    id: UUID
    at: datetime


Numbers = RootModel[list[int]]
PARIS = datetime(2026, 3, 28, 9, tzinfo=ZoneInfo("Europe/Paris"))
LINE = Line(sku="A", price=Decimal("1.10"), tags={"new", "blue", "big"})

# Each is an annotation and a value that comes back equal, and of the same type.
WHOLE = {
    "none": (None, None),
    "bool": (bool, True),
    "big int": (int, 2**70),
    "float": (float, 0.1),
    "infinity": (float, float("inf")),
    "text": (str, "Grüße \x00 \"'\\ 😀"),
    "decimal": (Decimal, Decimal("4800.10")),
    "date": (date, date(2026, 2, 28)),
    "time": (time, time(9, 30, 0, 5)),
    "duration": (timedelta, timedelta(days=2, microseconds=7)),
    "utc": (datetime, datetime(2026, 3, 1, 12, 0, 0, 123456, UTC)),
    "offset": (datetime, datetime(2026, 3, 1, 12, tzinfo=timezone(timedelta(hours=5, minutes=30)))),
    "zoned": (datetime, PARIS),
    "naive": (datetime, PARIS.replace(tzinfo=None)),
    "bytes": (bytes, b"\xff\x00\xfe?>"),
    "uuid": (UUID, UUID(int=17)),
    "path": (Path, Path("a/b c.txt")),
    "address": (IPv4Address, IPv4Address("192.0.2.1")),
    "url": (HttpUrl, HttpUrl("https://example.com/a?b=c")),
    "set": (set[str], {"pear", "apple", "fig", "plum"}),
    "frozenset": (frozenset[int], frozenset({100, 8, 1})),
    "tuple": (tuple[int, str, Decimal], (1, "a", Decimal(2))),
    "keys": (dict[int, list[date]], {2: [date(2026, 1, 2)], 10: []}),
    "enum": (Colour, Colour.RED),
    "int enum": (Size, Size.LARGE),
    "str enum": (dict[Tier, Colour], {Tier.GOLD: Colour.RED}),
    "optional": (Decimal | None, Decimal("0.5")),
    "union": (list[int | str | None], [1, "1", None]),
    "tagged union": (Annotated[Cat | Dog, Field(discriminator="kind")], Dog()),
    "first look-alike": (Approved | Declined, Approved(by="ann")),
    "model": (Order, Order(lines=[LINE], due=date(2026, 4, 1))),
    "alias": (Aliased, Aliased(orderId=42)),
    "alias generator": (Camel, Camel(first_name="Ann")),
    "extra fields": (Open, Open(known=1, more=[2])),
    "root model": (Numbers, Numbers([3, 1])),
    "empty bytes field": (Attachment, Attachment(content=b"")),
    "dataclass": (Parcel, Parcel(Decimal("2.50"), date(2026, 3, 1), b"\x89PNG")),
    "named tuple": (Point, Point(1, 2.0)),
    "typed dict": (Row, {"id": UUID(int=1), "at": datetime(2026, 1, 1, tzinfo=UTC)}),
    "plain": (Any, {"b": [1, 2.0, None], "a": {"": "x"}, "$type": "text", "__class__": "text"}),
}

# These come back converted, as the manual says: an annotation, the value, and what the flow gets.
CONVERTED = {
    "unannotated": (
        Any,
        {"amount": Decimal("1.50"), "on": date(2026, 3, 1), "pair": (1, 2), "line": Cat()},
        {"amount": "1.50", "on": "2026-03-01", "pair": [1, 2], "line": {"kind": "cat"}},
    ),
    "coerced": (Decimal, "7.25", Decimal("7.25")),
    "model from a dict": (Cat, {"kind": "cat"}, Cat()),
    "list from a deque": (list[int], deque([1, 2]), [1, 2]),
}

# The release changed these as it saved them. Whatever they come back as, their runs must go on.
DAMAGED = {
    "secret": (SecretStr, SecretStr("hunter2")),
    "secret field": (Login, Login(user="ann", password=SecretStr("hunter2"))),
    "second look-alike": (Approved | Declined, Declined(by="ann")),
    "bytes or text": (bytes | str, "abcd"),
    "subclass": (Line, Discounted(sku="A", price=Decimal(1), percent=10)),
    "serialization alias": (Renamed, Renamed(count=42)),
}

SAMPLES = WHOLE | CONVERTED | DAMAGED
