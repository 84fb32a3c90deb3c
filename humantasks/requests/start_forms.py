"""A flow's start form: a pydantic model of its parameters, and the input that the form's values give."""

import inspect
import json
from contextlib import suppress
from decimal import Decimal
from functools import lru_cache
from typing import Annotated, Any, get_type_hints

from pydantic import BaseModel, Field, ValidationError, create_model
from pydantic.fields import FieldInfo

from humantasks.forms import binary
from humantasks.forms.layout import layout
from humantasks.forms.schemas import Schema, resolved, saved_form
from humantasks.forms.wording import pydantic_problems, worded
from recovery.errors import Invalid, TooLarge, message
from recovery.runs.extension import Flow
from recovery.values import Codec
from recovery.values.differences import same

_SCALARS = (bool, int, float, Decimal)


class StartForm:
    """`schema` is None if the flow takes nothing. Raises `Invalid` if its signature cannot be drawn."""

    def __init__(self, flow: Flow[..., Any]) -> None:
        parameters = flow.signature.parameters.values()
        self._parameters = {one.name: one for one in parameters if one.kind != one.VAR_KEYWORD}
        try:
            hints = get_type_hints(flow.function, include_extras=True)
            self._hints = {
                name: hints.get(name) or self.guessed(one) for name, one in self._parameters.items()
            }
            fields: dict[str, Any] = {_field_name(name): self._field(name) for name in self._parameters}
            self._model = create_model("Request", **fields)
            text = saved_form(self._model)[0] if fields else "null"
            self._codec = flow.input
        except Exception as error:  # evaluating an annotation may raise anything
            raise Invalid("form", message(error).removeprefix("form: ").partition("\n")[0]) from None
        self.schema: Schema | None = json.loads(text)
        # The fields of a lone model are the form, with no frame around them.
        self._only = self._lone_model()
        if self.schema and self._only:
            root = self.schema
            self.schema = resolved(root["properties"][self._only], root) | {"$defs": root.get("$defs", {})}

    def guessed(self, parameter: inspect.Parameter) -> Any:
        """With no annotation, a parameter is text, unless its default is a number or a boolean."""
        return type(parameter.default) if type(parameter.default) in _SCALARS else str

    def _field(self, name: str) -> tuple[Any, Any]:
        default = self._parameters[name].default
        return Annotated[self._hints[name], Field(alias=name)], (
            ... if default is inspect.Parameter.empty else default
        )

    def _lone_model(self) -> str:
        if self.schema is None or len(self._parameters) != 1:
            return ""
        ((name, part),) = layout(self.schema).parts.items()
        return name if part.control == "group" and part.required else ""

    def input_from(self, values: dict[str, Any]) -> dict[str, Any]:
        """The run's input. Raises `Invalid`, with each problem at its path under "values"."""
        given = {self._only: values} if self._only else values
        try:
            meant = binary.validated(self._model, given)
        except ValidationError as error:
            first, *rest = pydantic_problems(error, "values")
            raise self.relocated(Invalid(*first, *rest), "values") from None
        return {
            name: self._saved_as(name, getattr(meant, _field_name(name)), given)
            for name, one in self._parameters.items()
            if name in given or one.default is one.empty or isinstance(one.default, FieldInfo)
        }

    def _saved_as(self, name: str, meant: Any, given: dict[str, Any]) -> Any:
        """Starting a run validates its input too. A value that this would change again is given as typed."""
        with suppress(Exception):  # a validator may refuse its own result, in any way
            codec = Codec(self._hints[name])
            if not codec.runs_users_code or same(meant, codec.restore(codec.prepare(meant, name), name)):
                return meant
        return binary.as_given(given.get(name, meant))

    def settled(self, input: dict[str, Any]) -> str | None:
        """The input, saved so that no validator can refuse it on replay, as when a date has passed.

        None if there is no validator, or if one has yet to be applied to it.
        """
        codec = self._codec
        if codec.runs_users_code and same(input, codec.restore(codec.prepare(input, "input"), "input")):
            return codec.prepare_whole(input, "input").text
        return None

    def relocated(self, refusal: Invalid, root: str) -> Invalid:
        """The refusal of a whole input called `root`, with the paths that the form gives its fields."""
        if isinstance(refusal, TooLarge):
            return TooLarge("values", worded("too_large"))
        prefix = f"{root}.{self._only}" if self._only else root
        first, *rest = [
            ("values" + (field.removeprefix(prefix) if field.startswith(prefix) else ""), text)
            for field, text in ((one["field"], one["message"]) for one in refusal.extra["errors"])
        ]
        return Invalid(*first, *rest)


def _field_name(name: str) -> str:
    return f"field_{name}" if name.startswith(("_", "model_")) or hasattr(BaseModel, name) else name


start_form = lru_cache(maxsize=256)(StartForm)
