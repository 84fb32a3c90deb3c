"""What is wrong with a value, in plain words and the active language."""

from datetime import date, datetime
from typing import Any, get_args

from django.utils.formats import date_format
from django.utils.translation import gettext, ngettext
from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_core.core_schema import ErrorType

from humantasks.forms.numbers import as_shown


def gettext_noop(text: str) -> str:
    """Mark text for the catalogue. Django's reads the settings, which validation's child does not have."""
    return text


_BOUNDS = {
    "minimum": gettext_noop("It must be at least %(limit)s."),
    "maximum": gettext_noop("It must be at most %(limit)s."),
    "exclusiveMinimum": gettext_noop("It must be more than %(limit)s."),
    "exclusiveMaximum": gettext_noop("It must be less than %(limit)s."),
    "multipleOf": gettext_noop("It must be a multiple of %(limit)s."),
}
# By the keyword of JSON Schema that a value fails, the type or format that it lacks, or a name of Bide's.
_SENTENCES = {
    "required": gettext_noop("Fill this in."),
    "unwanted": gettext_noop("This does not go with your other answers. Leave it empty."),
    "uniqueItems": gettext_noop("Its entries must all differ."),
    "pattern": gettext_noop("It must match the pattern %(limit)s."),
    "enum": gettext_noop("Choose one of: %(limit)s."),
    "const": gettext_noop("It must be %(limit)s."),
    "choice": gettext_noop("Choose one of the options."),
    "oneOf": gettext_noop("This fits more than one of the alternatives. Fill in only one."),
    "not": gettext_noop("This answer is not allowed."),
    "decimals": gettext_noop("It has too many decimal places: the limit is %(limit)s."),
    "digits": gettext_noop("It has too many digits: the limit is %(limit)s."),
    "future": gettext_noop("It must be in the future."),
    "past": gettext_noop("It must be in the past."),
    "zone": gettext_noop("It must have a time zone."),
    "no_zone": gettext_noop("It must not have a time zone."),
    "integer": gettext_noop("Enter a whole number."),
    "number": gettext_noop("Enter a number."),
    "string": gettext_noop("Enter text."),
    "boolean": gettext_noop("Choose yes or no."),
    "array": gettext_noop("It must be a list."),
    "object": gettext_noop("It must be a group of named values."),
    "date": gettext_noop("Enter a valid date."),
    "date-time": gettext_noop("Enter a date and a time."),
    "time": gettext_noop("Enter a valid time."),
    "duration": gettext_noop("Enter a duration, such as 01:30:00."),
    "email": gettext_noop("Enter a valid e-mail address."),
    "uri": gettext_noop("Enter a valid web address."),
    "uuid": gettext_noop("Enter a valid UUID."),
    "file_small": gettext_noop("This file is too small: it needs at least %(limit)s bytes."),
    "file_large": gettext_noop("This file is too large: it can have at most %(limit)s bytes."),
    "too_large": gettext_noop(
        "Together, these values are over the limit of 1 MiB. Use shorter text or smaller files."
    ),
    "too_deep": gettext_noop("These values are too large or too deep for this form to check."),
    "too_slow": gettext_noop("Checking them took over %(limit)s s: shorten them, or ask for a simpler form."),
    "broken": gettext_noop(
        "This form's own check failed on these values, so nothing was saved. "
        "Look them over, and if they are right, tell whoever maintains this process."
    ),
}
_OTHER = gettext_noop("This value is not valid.")

# pydantic's types of error: the same keywords, and where each has its limit.
_LIMITED = {
    "greater_than": ("exclusiveMinimum", "gt"),
    "greater_than_equal": ("minimum", "ge"),
    "less_than": ("exclusiveMaximum", "lt"),
    "less_than_equal": ("maximum", "le"),
    "multiple_of": ("multipleOf", "multiple_of"),
    "string_too_short": ("minLength", "min_length"),
    "string_too_long": ("maxLength", "max_length"),
    "bytes_too_short": ("file_small", "min_length"),
    "bytes_too_long": ("file_large", "max_length"),
    "too_short": ("minItems", "min_length"),
    "too_long": ("maxItems", "max_length"),
    "string_pattern_mismatch": ("pattern", "pattern"),
    "decimal_max_places": ("decimals", "decimal_places"),
    "decimal_max_digits": ("digits", "max_digits"),
    "decimal_whole_digits": ("digits", "whole_digits"),
    "enum": ("enum", "expected"),
    "literal_error": ("enum", "expected"),
    "union_tag_invalid": ("enum", "expected_tags"),
}
_BY_PREFIX = {
    "required": ("missing", "union_tag_not_found"),
    "unwanted": ("extra_forbidden", "unexpected_"),
    "future": ("date_future", "datetime_future"),
    "past": ("date_past", "datetime_past"),
    "zone": ("timezone_aware",),
    "no_zone": ("timezone_naive",),
    "integer": ("int_",),
    "number": ("float_", "decimal_", "finite_"),
    "string": ("string_",),
    "boolean": ("bool_",),
    "array": ("list_", "set_", "frozen_set_", "tuple_"),
    "object": ("dict_", "model_", "dataclass_"),
    "date": ("date_",),
    "date-time": ("datetime_",),
    "duration": ("time_delta_",),
    "time": ("time_",),
    "uri": ("url_",),
    "uuid": ("uuid_",),
}


def translated(text: str) -> str:
    """A project's own words, which its catalogue may have."""
    return text and gettext(text)


def worded(keyword: str, limit: Any = "") -> str:
    if keyword in _BOUNDS:
        if isinstance(limit, date):
            limit = date_format(limit, "DATETIME_FORMAT" if isinstance(limit, datetime) else "DATE_FORMAT")
        return gettext(_BOUNDS[keyword]) % {"limit": as_shown(limit)}
    if keyword in ("minLength", "maxLength", "minItems", "maxItems"):
        return _counted(keyword, count := int(float(limit))) % {"count": count}
    if keyword in ("type", "format"):
        keyword = str(limit).removeprefix("null, ").partition(",")[0]
    return gettext(_SENTENCES.get(keyword, _OTHER)) % {"limit": limit}


def _counted(keyword: str, count: int) -> str:
    match keyword:
        case "minLength":
            return ngettext(
                "It needs at least %(count)s character.", "It needs at least %(count)s characters.", count
            )
        case "maxLength":
            return ngettext(
                "It can have at most %(count)s character.", "It can have at most %(count)s characters.", count
            )
        case "minItems":
            return ngettext(
                "It needs at least %(count)s entry.", "It needs at least %(count)s entries.", count
            )
    return ngettext("It can have at most %(count)s entry.", "It can have at most %(count)s entries.", count)


def pydantic_problems(error: ValidationError, root: str) -> list[tuple[str, str]]:
    """Each field and what is wrong with it, without the value that pydantic would quote."""
    return [
        (".".join(map(str, (root, *_place(fault)))), _in_plain_words(fault))
        for fault in error.errors(include_url=False)[:100]
    ]


def _place(fault: ErrorDetails) -> list[Any]:
    tag = fault.get("ctx", {}).get("discriminator", "") if fault["type"].startswith("union_tag") else ""
    return [step for step in (*fault["loc"], tag.split(" | ")[-1].strip("'")) if step != ""]


def _in_plain_words(fault: ErrorDetails) -> str:
    kind, facts = fault["type"], fault.get("ctx", {})
    if fault["msg"].startswith("value is not a valid email address"):
        return worded("email")
    if kind in ("value_error", "assertion_error") or kind not in get_args(ErrorType):  # the project's words
        said = fault["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
        return translated(said) or gettext(_OTHER)
    if kind in _LIMITED and (limit := facts.get(_LIMITED[kind][1])) is not None:
        keyword = _LIMITED[kind][0]
        return worded(keyword, str(limit).replace("' or '", "', '") if keyword == "enum" else limit)
    if kind.endswith("_type") and fault["input"] is None:
        return worded("required")
    return worded(next((word for word, starts in _BY_PREFIX.items() if kind.startswith(starts)), ""))
