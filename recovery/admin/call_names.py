"""A call's name for people, with the item or the branch that it is in spelt out."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from recovery.models import Call, call_label
from recovery.runs.rivals import branches_path

_PART = re.compile(r"(?P<name>.+)#(?P<count>\d+)\.(?P<number>\d+)")


def map_sizes(markers: Iterable[Call]) -> dict[str, str]:
    """How many items each map has, by its path. A marker's summary begins with that."""
    return {branches_path(one.branch, one.name, one.count): one.summary.split(" ")[0] for one in markers}


def call_name(call: Call, sizes: Mapping[str, str]) -> str:
    """`fetch in map#1.2` becomes `fetch, item 2 of 40 in map`. Any other branch keeps its path."""
    places, path = [], ""
    for part in filter(None, call.branch.split("/")):
        path += f"/{part}"
        found, size = _PART.fullmatch(part), sizes.get(path.rpartition(".")[0])
        if found and size:
            whole = call_label("", unquote(found["name"]), int(found["count"]))
            places.append(f"item {int(found['number']):,} of {size} in {whole}")
        else:
            places.append(f"in {part}")
    if all(place.startswith("in ") for place in places):
        return str(call)
    return ", ".join([call_label("", call.name, call.count), *reversed(places)])
