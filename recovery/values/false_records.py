"""A model or a dataclass that is false, such as a rejection, stays false when it is saved as a dict."""

from typing import Any

from recovery.values.parts import is_record, parts


class FalseRecord(dict[str, Any]):
    """Saved values name this class and its module."""

    __slots__ = ()

    def __bool__(self) -> bool:
        return False


def with_false_records(value: Any, plain: Any) -> Any:
    """`plain` is the JSON data of `value`. Each dict in it that stands for a false record becomes false."""
    if not (isinstance(plain, dict | list) and (held := parts(value))):
        return plain
    if isinstance(plain, dict):
        if isinstance(value, dict):  # its keys may have become text
            held = dict(zip(plain, value.values(), strict=False))
        made = {key: with_false_records(held.get(key), item) for key, item in plain.items()}
        is_false = (is_record(value) or isinstance(value, FalseRecord)) and not value
        return FalseRecord(made) if is_false else made
    return [with_false_records(held.get(index), item) for index, item in enumerate(plain)]
