"""Taking a value apart and putting it together, without running its class's validators or serializers."""

import dataclasses
import functools
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from typing import Any

from pydantic import BaseModel, Secret, SecretBytes, SecretStr

Key = str | int | None
Parts = dict[Key, Any]

SECRETS = (Secret, SecretStr, SecretBytes)
SCALARS = frozenset({type(None), bool, int, float, str})
UNSET, EXTRA = "(unset)", "(extra)"  # a model's fields that were not given, and its extra ones
SETTING = None  # a deque's maxlen, or a defaultdict's factory


def is_record(value: Any) -> bool:
    """Whether it is an instance of a model or of a dataclass."""
    return isinstance(value, BaseModel) or hasattr(type(value), "__dataclass_fields__")


def parts(value: Any) -> Parts | None:
    """What a value holds, by name or by position. None for a value that has no parts."""
    if type(value) in SCALARS:
        return None
    if isinstance(value, dict | list | tuple | deque | set | frozenset):
        # The attributes of a container's subclass would be lost unseen.
        has_state = getattr(value, "__dict__", None) and not isinstance(value, OrderedDict)
        return None if has_state else _items(value)
    if isinstance(value, BaseModel):
        return _model_parts(value)
    if isinstance(value, SECRETS):
        return {"secret": value.get_secret_value()}
    if is_record(value):
        names = [field.name for field in dataclasses.fields(value)]
        names += [name for name in getattr(value, "__dict__", ()) if _is_state(type(value), name)]
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return None


def _items(value: Any) -> Parts:
    found: Parts
    if not isinstance(value, dict):
        found = dict(enumerate(value))
    elif all(type(key) is str for key in value):
        found = dict(value)
    else:
        found = dict(enumerate(item for pair in value.items() for item in pair))
    if isinstance(value, deque | defaultdict):
        found[SETTING] = value.maxlen if isinstance(value, deque) else value.default_factory
    return found


def _model_parts(model: BaseModel) -> Parts:
    held, fields = vars(model), getattr(type(model), "__pydantic_fields__", {})  # BaseModel has none
    found: Parts = {name: held[name] for name in fields if name in held}
    names = (*fields, *(model.__pydantic_extra__ or ()))
    found[UNSET] = "\n".join(name for name in names if name not in model.__pydantic_fields_set__)
    if model.__pydantic_extra__ is not None:
        found[EXTRA] = model.__pydantic_extra__
    found.update(model.__pydantic_private__ or {})
    return found


def _is_state(cls: type, name: str) -> bool:
    return not name.startswith("__") and not isinstance(getattr(cls, name, None), functools.cached_property)


def assembled(cls: Any, given: Parts) -> Any:
    """The value of this class that has these parts. A field that is missing gets its default."""
    if issubclass(cls, BaseModel):
        return _model(cls, given)
    if issubclass(cls, SECRETS):
        return cls(given["secret"])
    if dataclasses.is_dataclass(cls):
        return _dataclass(cls, given)
    items = [item for key, item in given.items() if key is not SETTING]
    if issubclass(cls, dict):
        made = cls(given[SETTING]) if issubclass(cls, defaultdict) else cls()
        named = [(key, item) for key, item in given.items() if isinstance(key, str)]
        for key, item in named or zip(items[::2], items[1::2], strict=True):
            made[key] = item
        return made
    if issubclass(cls, tuple):
        if len(getattr(cls, "_fields", items)) != len(items):
            raise ValueError(f"{cls.__name__} has other fields now")
        return tuple.__new__(cls, items)
    if issubclass(cls, deque):
        return cls(items, given[SETTING])
    if issubclass(cls, list | set | frozenset):
        return cls(items)
    raise ValueError(f"{cls.__name__} is no longer a model, a dataclass or a container")


def _model(cls: type[BaseModel], given: Any) -> BaseModel:
    fields, unset = {}, given.get(UNSET, "").split("\n")
    for name, field in cls.__pydantic_fields__.items():
        if name in given:
            fields[name] = given[name]
        elif field.is_required():
            raise ValueError(f"{cls.__name__}.{name} is required, and was not saved")
        else:
            fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
    extra = given.get(EXTRA, {}) if cls.model_config.get("extra") == "allow" else None
    private = {name: given[name] for name in cls.__private_attributes__ if name in given}
    if len(private) < len(cls.__private_attributes__):
        private = (cls.model_construct(**copied(fields)).__pydantic_private__ or {}) | private
    made = cls.__new__(cls)
    state: dict[str, Any] = {
        "__dict__": fields,
        "__pydantic_fields_set__": {*(name for name in fields if name in given), *(extra or ())} - {*unset},
    }
    if not cls.__pydantic_root_model__:
        state["__pydantic_extra__"] = extra
    if private or not cls.__pydantic_root_model__:
        state["__pydantic_private__"] = private if cls.__private_attributes__ else None
    for name, item in state.items():
        object.__setattr__(made, name, item)
    return made


def _dataclass(cls: Any, given: Any) -> Any:
    made = object.__new__(cls)
    for field in dataclasses.fields(cls):
        if field.name in given:
            continue
        if field.default_factory is not dataclasses.MISSING:
            object.__setattr__(made, field.name, field.default_factory())
        elif field.default is not dataclasses.MISSING:
            object.__setattr__(made, field.name, field.default)
        elif field.init:
            raise ValueError(f"{cls.__name__}.{field.name} is required, and was not saved")
    for name, item in given.items():
        if name in cls.__dataclass_fields__ or hasattr(made, "__dict__"):
            object.__setattr__(made, name, item)
    return made


def replaced(value: Any, change: Callable[[Any], Any], _within: tuple[int, ...] = ()) -> Any:
    """The value with `change` applied to every part, innermost first. What does not change is not copied."""
    if type(value) in SCALARS or id(value) in _within:
        return value
    if old := parts(value):
        new = {key: replaced(item, change, (*_within, id(value))) for key, item in old.items()}
        if any(new[key] is not item for key, item in old.items()):
            value = assembled(type(value), new)
    return change(value)


def copied(value: Any) -> Any:
    """A copy of every model, dataclass and container in the value. Anything else is shared."""
    return replaced(value, lambda item: assembled(type(item), held) if (held := parts(item)) else item)


def walk(value: Any) -> Iterator[Any]:
    """The value and everything in it, except plain scalars."""
    pending, seen = [value], {}
    while pending:
        item = pending.pop()
        if type(item) not in SCALARS and id(item) not in seen:
            seen[id(item)] = item  # held, so that no other part gets its id
            yield item
            pending.extend((parts(item) or {}).values())


def is_plain(value: Any) -> bool:
    """Whether it is JSON data through and through. Its depth must have been checked."""
    level = [value]
    while level := [item for item in level if type(item) not in SCALARS]:
        following: list[Any] = []
        for item in level:
            if type(item) is list:
                following += item
            elif type(item) is dict and {str}.issuperset(map(type, item)):
                following += item.values()
            else:
                return False
        level = following
    return True
