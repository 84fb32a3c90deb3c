"""Corrections, which make a saved value come back exactly.

A value is saved as plain JSON and read back through its annotation. That can lose something, such as a
time's zone. A correction is saved beside the JSON, and says how to restore what was lost.

A correction is JSON data. A scalar stands for itself, and anything else is one of:

    ["edit", [[key, correction], ...]]          change these parts of what was read
    ["like", correction]                        what was read if it is equivalent to this, or else this
    ["zone", name]                              put the time that was read in this zone
    ["parts", class, [[key, correction], ...]]  a container, a model, a dataclass or a secret
    ["exact", class, form]                      one of `scalars.FORMS`
    ["member", class, correction]               an enum's member, by its value
    ["class", class]                            the class itself
    ["json", class, text]                       anything else that pydantic writes and reads
"""

import functools
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import AliasChoices, BaseModel, TypeAdapter

from recovery.values.classes import Classes
from recovery.values.differences import is_equivalent, ordered_parts, same
from recovery.values.parts import SCALARS, SECRETS, UNSET, Key, Parts, assembled, is_record, parts
from recovery.values.scalars import FORMS, Unkeepable, exact_form
from recovery.values.sets import kind

_adapter: Callable[[Any], TypeAdapter[Any]] = functools.lru_cache(maxsize=256)(TypeAdapter)


class CorrectionWriter:
    """Writes the corrections for one value. It leaves out what it cannot write, and keeps the `causes`."""

    def __init__(self, classes: Classes) -> None:
        self._classes = classes
        self._within: set[int] = set()
        self.confidential = False  # whether they hold something that the plain JSON hides
        self.causes: list[str] = []

    def correction(self, value: Any, back: Any) -> Any:
        """The correction that turns `back` into `value`. Raises `Unkeepable` if no part can be corrected."""
        ours, theirs = parts(value), parts(back)
        if ours is None or theirs is None or kind(value) is not kind(back):
            self.confidential |= is_record(back) and isinstance(value, type(back))  # a subclass's fields
            return self.whole(value)
        aligned = ours.keys() == theirs.keys() if is_record(value) else list(ours) == list(theirs)
        if not aligned or isinstance(value, (set, frozenset, *SECRETS)):
            return self.whole(value)
        self._enter(value)
        edits = []
        for key, item in ours.items():
            if not same(item, theirs[key]):
                try:
                    edits.append([key, self.correction(item, theirs[key])])
                except Unkeepable as cause:
                    self.causes.append(str(cause))
                else:
                    self.confidential |= _is_hidden(value, key)
        self._within.remove(id(value))
        # By name, so that the same dict in another order gets the same corrections.
        return ["edit", sorted(edits, key=lambda edit: str(edit[0]))]

    def pin(self, value: Any) -> Any:
        """A correction that undoes whatever a later reading changes, in every part that can be written."""
        try:
            return ["like", self.whole(value)]
        except Unkeepable:
            if not (held := parts(value)) or isinstance(value, (set, frozenset, *SECRETS)):
                raise
        self._enter(value)
        edits = []
        for key, item in held.items():
            with suppress(Unkeepable):
                edits.append([key, self.pin(item)])
                self.confidential |= _is_hidden(value, key)
        self._within.remove(id(value))
        return ["edit", edits]

    def _enter(self, value: Any) -> None:
        if id(value) in self._within:
            raise Unkeepable("it refers to what holds it")
        self._within.add(id(value))

    def whole(self, value: Any) -> Any:
        if type(value) in SCALARS:
            return value
        if isinstance(value, type):
            return ["class", self._classes.name(value)]
        if isinstance(value, Enum):
            return ["member", self._classes.name(type(value)), self.whole(value.value)]
        if form := exact_form(value):
            return ["exact", form[0].__name__, form[1]]
        if (held := ordered_parts(value)) is not None:
            return ["parts", self._classes.name(kind(value)), self._all(value, held)]
        with suppress(Exception):  # it is the user's class, and may raise anything
            adapter = _adapter(type(value))
            text = adapter.dump_json(value, warnings="error").decode()
            if same(value, adapter.validate_json(text)):
                return ["json", self._classes.name(type(value)), text]
        raise Unkeepable("use plain data, a model or a dataclass")

    def _all(self, value: Any, held: Parts) -> list[Any]:
        self._enter(value)
        written = []
        try:
            for key, item in held.items():
                try:
                    written.append([key, self.whole(item)])
                except Unkeepable:
                    if not (isinstance(value, BaseModel) and str(key).startswith("_")):
                        raise  # but a model makes its private attributes again
                self.confidential |= _is_hidden(value, key)
        finally:
            self._within.remove(id(value))
        return written


def _is_hidden(value: Any, key: Key) -> bool:
    """Whether the class may keep this part out of its JSON on purpose."""
    if isinstance(value, SECRETS):
        return True
    if not is_record(value) or key == UNSET:
        return False
    declared = getattr(value, "__pydantic_fields__", None) or getattr(value, "__dataclass_fields__", {})
    field, own = declared.get(key), getattr(value, "__pydantic_decorators__", None)
    if field is None or (own and (own.field_serializers or own.model_serializers)):
        return True
    written = f"{field.type!r} {field.default!r}" if hasattr(field, "type") else repr(field)
    return not field.repr or "exclude" in written or "Serializer(" in written


def corrected(back: Any, correction: Any, classes: Classes) -> Any:
    """Apply a correction. Raises ValueError or LookupError if the classes have changed too much since."""
    match correction:
        case ["edit", edits]:
            held = parts(back)
            if held is None:
                raise ValueError(f"it was not saved as a {type(back).__name__}")
            for saved_key, edit in edits:
                key = _renamed(type(back), saved_key)
                if key in held:
                    held[key] = corrected(held[key], edit, classes)
                elif isinstance(back, list | tuple | deque):
                    raise ValueError("it has fewer items than were saved")
            return assembled(type(back), held)
        case ["like", whole]:
            # What was read also has what a class makes for itself, such as a client or a subclass of str.
            saved = corrected(None, _with_renamed_classes(whole, back, classes), classes)
            return back if is_equivalent(back, saved) else saved
        case ["zone", name]:
            aware = isinstance(back, datetime) and back.tzinfo
            local = back.astimezone(ZoneInfo(name)) if aware else None
            # A validator may have moved it to another zone on purpose.
            return local if local and local.utcoffset() == back.utcoffset() else back
        case ["parts", name, items]:
            cls = classes.find(name)
            return assembled(cls, {_renamed(cls, key): corrected(None, item, classes) for key, item in items})
        case ["exact", name, form]:
            return next(read for cls, (_, read) in FORMS.items() if cls.__name__ == name)(form)
        case ["member", name, value]:
            return classes.find(name)(corrected(None, value, classes))
        case ["class", name]:
            return classes.find(name)
        case ["json", name, text]:
            return _adapter(classes.find(name)).validate_json(text)
        case [unknown, *_]:
            raise ValueError(f"a later release saved it, with a correction of the kind {unknown!r}")
    return correction


def _with_renamed_classes(whole: Any, back: Any, classes: Classes) -> Any:
    """Replace each class that is gone with the one that is read in its place, if that has all its fields."""
    if back is None or not isinstance(whole, list) or whole[0] not in ("parts", "member", "json"):
        return whole
    form, name, content = whole
    fits = True
    if form == "parts":
        held = parts(back) or {}
        fits = all(_renamed(type(back), key) in held or key == UNSET for key, _ in content)
        content = [
            [key, _with_renamed_classes(item, held.get(_renamed(type(back), key)), classes)]
            for key, item in content
        ]
    try:
        classes.find(name)
    except ValueError:
        with suppress(Unkeepable):
            name = classes.name(type(back)) if fits else name
    return [form, name, content]


def _renamed(cls: type, name: Key) -> Key:
    """The field that now reads what was saved under this name. A deploy may also have dropped it."""
    fields = getattr(cls, "__pydantic_fields__", {})
    for new, field in () if name in fields or not isinstance(name, str) else fields.items():
        alias = field.validation_alias
        if name in (alias.choices if isinstance(alias, AliasChoices) else [alias]):
            return str(new)
    return name
