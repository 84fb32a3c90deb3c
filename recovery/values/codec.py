"""Saving a value so that it comes back as it went in: write it, read it back, and correct what differs."""

import json
import logging
from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from pydantic import ValidationError
from pydantic_core import PydanticSerializationError, to_json

from recovery.errors import Invalid, TooLarge, message
from recovery.values.corrections import CorrectionWriter, corrected
from recovery.values.differences import Difference, differences, same
from recovery.values.digests import unwritable
from recovery.values.dropped_keys import dropped_keys
from recovery.values.limits import MAX_BYTES, MAX_CORRECTIONS, MAX_DEPTH, check_depth
from recovery.values.numbers import with_plain_floats
from recovery.values.parts import is_plain
from recovery.values.plain_json import as_json, written
from recovery.values.records import is_invalid, with_converted_fields
from recovery.values.saved_text import SORTED, Saved
from recovery.values.scalars import Unkeepable
from recovery.values.schemas import Schema
from recovery.values.secrets import note_secrets
from recovery.values.sets import with_sorted_sets

logger = logging.getLogger(__name__)

_EXACT = (type(None), bool, int, str)  # which JSON gives back as they were


class _Written(NamedTuple):
    saved: Saved
    changes: Sequence[Difference] = ()
    fault: Invalid | None = None  # the value breaks its own class's rules


class Codec:
    """Turns values of one type into text and back.

    With `final`, a result is a flow's own, and it is saved even if it breaks its class's rules.
    """

    def __init__(self, annotation: Any = Any, *, final: bool = False) -> None:
        self._schema, self._final = Schema(annotation), final
        self._untyped = annotation is Any
        self.runs_users_code = self._schema.runs_users_code
        self._scalars = frozenset(kind for kind in _EXACT if annotation is kind or self._untyped)

    def encode(self, value: Any, field: str) -> str:
        """The value as stored text. Raises `Invalid` if it would come back as something else."""
        return self.prepare(value, field).text

    def prepare(self, value: Any, field: str) -> Saved:
        """As `encode`, but not yet encrypted: it needs no settings, and equal values give equal results."""
        made = self._write(value, field)
        if made.fault:
            raise made.fault
        if lost := [(one.place(field), one.cause) for one in made.changes if not one.slight]:
            raise Invalid(*lost[0], *lost[1:])
        if made.changes:
            logger.warning("Saving changed a value (%s): %s.", field, made.changes[0].cause)
        return made.saved.as_typed(value)

    def prepare_whole(self, value: Any, field: str) -> Saved:
        """As `prepare`, for a value that has passed its validators. They cannot refuse it when it is read."""
        saved, writer = self.prepare(value, field), CorrectionWriter(self._schema.classes)
        try:
            whole = ["like", writer.whole(value)] if self.runs_users_code else writer.whole(value)
        except Unkeepable:
            return saved
        notes = {"value": whole, "fits": self._schema.fits(value), "checked": True}
        return Saved(saved.plain, _compact(notes), writer.confidential)

    def encode_result(self, value: Any) -> tuple[str, list[str]]:
        """The text of a result whose work is done, and a warning for each way in which saving changed it."""
        if type(value) in self._scalars and _is_small(value):  # a common result, and it needs no reading back
            return to_json(value).decode(), []
        made = self._write(value, "result")
        if made.fault and not self._final:
            raise made.fault
        warnings = [f"Saving changed {one.place('result')}: {one.cause}." for one in made.changes]
        if made.fault:
            warnings.append(f"The result does not fit its annotation ({made.fault}).")
        return made.saved.text, warnings

    def decode(self, text: str, field: str) -> Any:
        """Read stored text. Raises `Invalid` if it no longer fits, and `WrongKey` if no key opens it."""
        return self.restore(Saved.read(text), field)

    def restore(self, saved: Saved, field: str) -> Any:
        try:
            if saved.corrections:
                value = self._corrected(saved, field)
                if '["secret",' in saved.corrections:
                    note_secrets(value)
                may_hold_sets = self._schema.may_hold_sets or '["parts"' in saved.corrections
                return with_sorted_sets(value) if may_hold_sets else value
            value = self._schema.adapter.validate_json(f"[{saved.plain}]", by_name=True)[0]
        except ValidationError as error:
            raise _invalid(error, field) from None
        return with_sorted_sets(value) if saved.plain.endswith(SORTED) else value

    def _corrected(self, saved: Saved, field: str) -> Any:
        notes = json.loads(saved.corrections)
        back, error = self._read(saved.plain)
        # The plain JSON may fail where it failed when it was written. Anywhere else, the code has changed.
        if error and not notes.get("checked") and not set(_places(error)) <= set(notes.get("unread", ())):
            raise error
        if not (corrections := [notes[name] for name in ("value", "pin") if name in notes]):
            return json.loads(saved.plain)
        value = back
        try:
            for correction in corrections:
                value = corrected(value, correction, self._schema.classes)
        except (ValueError, LookupError, TypeError) as cause:
            raise Invalid(field, message(cause)) from None
        if notes.get("fits") and not self._schema.fits(value):
            raise Invalid(field, "it was saved with other types than are annotated now")
        return value

    def _read(self, plain: str) -> tuple[Any, Exception | None]:
        try:
            return self._schema.read(plain), None
        except Exception as error:  # a validator of the user's may raise anything
            return None, error

    def _write(self, value: Any, field: str) -> _Written:
        check_depth(value, field)
        try:
            return self._written(value, field)
        except ValidationError as error:
            raise _invalid(error, field) from None
        except PydanticSerializationError as error:
            raise Invalid(field, unwritable(error)) from None
        except RecursionError:
            raise Invalid(field, f"it is nested more than {MAX_DEPTH} levels deep") from None

    def _written(self, value: Any, field: str) -> _Written:
        losses: list[str] = []
        given, value = value, self._schema.converted(value, losses)
        changes = [Difference((), cause) for cause in dict.fromkeys(losses)]
        if names := self._schema.field_names:
            changes += islice(dropped_keys(given, value, names), 20)
        if not (simple := is_plain(value)):
            value = with_plain_floats(value)
        data = (as_json if simple else written)(value, self._schema.adapter)
        _check_size(data, field)
        plain = data.decode()
        back, error = self._read(plain)
        if error is None:
            if simple and (self._untyped or (is_plain(back) and as_json(back) == as_json(value))):
                return _Written(self._pinned(Saved(plain), back), changes)
            if self._schema.may_hold_sets and with_sorted_sets(back) is not back:
                plain += SORTED
            if same(value, back) or same(value := with_converted_fields(value, back), back):
                return _Written(self._pinned(Saved(plain), back), changes)
        elif isinstance(error, ValidationError) and error.errors()[0]["type"] == "json_invalid":
            raise error
        fault = None
        if isinstance(error, ValidationError) and is_invalid(value, error):
            fault = _invalid(error, field)
        saved, lost = self._with_corrections(value, plain, back, error, field)
        return _Written(saved, [*changes, *lost], fault)

    def _pinned(self, saved: Saved, value: Any) -> Saved:
        """Add a pin, a copy of the value as it reads now, if the user's validators could change it later."""
        if not self.runs_users_code:
            return saved
        writer = CorrectionWriter(self._schema.classes)
        try:
            notes = {"fits": self._schema.fits(value), "pin": writer.pin(value)}
        except Unkeepable:
            return saved
        text = _compact(json.loads(saved.corrections or "{}") | notes)
        if len(text) > MAX_CORRECTIONS:
            return saved
        return Saved(saved.plain, text, saved.confidential or writer.confidential)

    def _with_corrections(
        self, value: Any, plain: str, back: Any, error: Exception | None, field: str
    ) -> tuple[Saved, list[Difference]]:
        writer = CorrectionWriter(self._schema.classes)
        unread = {"unread": _places(error)} if error else {}
        saved = Saved(plain, _compact(unread) if error else "")  # with no correction, it is plain data
        try:
            correction = writer.whole(value) if error else writer.correction(value, back)
            notes = _compact({"value": correction, "fits": self._schema.fits(value), **unread})
            if len(notes) > MAX_CORRECTIONS:
                raise Unkeepable("what its JSON leaves out is over the limit of 32 MiB")
            exact = Saved(plain, notes, writer.confidential)
            restored = self.restore(exact, field)
            if error or not same(restored, back):
                saved = exact
        except (Unkeepable, Invalid) as cause:
            writer.causes.append(str(cause))
            restored = self.restore(saved, field)
        advice = f" ({writer.causes[0]})" if writer.causes else ""
        found = islice(differences(value, restored), 20)
        return self._pinned(saved, restored) if error is None else saved, [
            one if one.slight or advice[2:-1] == one.cause else Difference(one.path, one.cause + advice)
            for one in found
        ]


def _is_small(scalar: Any) -> bool:
    """Whether it is sure to be writable, and within the limits."""
    if type(scalar) is str:
        return len(scalar) < 1000 and scalar.isascii()
    return scalar is None or bool(abs(scalar) < 2**63)


def _check_size(data: bytes, field: str) -> None:
    if len(data) > MAX_BYTES:
        raise TooLarge(
            field,
            f"{len(data):,} bytes is over the limit of 1 MiB: store it with bide.File.save()",
        )
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        check_depth(json.loads(data), field)  # models hide their depth from the first look


def _compact(notes: dict[str, Any]) -> str:
    return json.dumps(notes, separators=(",", ":"))


def _places(error: Exception) -> list[str]:
    """Where reading failed. The place of a union's member is left out, since pydantic may respell it."""
    if not isinstance(error, ValidationError):
        return [type(error).__name__]
    return sorted(
        {
            ".".join(key for key in item["loc"] if isinstance(key, str) and "[" not in key)
            for item in error.errors(include_input=False, include_url=False)
        }
    )


def _invalid(error: ValidationError, field: str) -> Invalid:
    first, *rest = [
        (".".join(map(str, (field, *item["loc"][1:]))), item["msg"])
        for item in error.errors(include_input=False)[:20]
    ]
    return Invalid(*first, *rest)


JSON = Codec()
