"""The codecs that a function's annotations give for its input and its result."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, NotRequired, get_type_hints

from pydantic import PydanticUserError, with_config
from typing_extensions import TypedDict

from recovery.errors import Invalid, Misuse
from recovery.values import Codec, Saved, checked_text
from recovery.values.plain_json import CONFIG


class AnnotatedFunction:
    """A function whose values are saved through its annotations, which are read at first use."""

    final = False  # whether its result ends a run, so that refusing it would fail work that is done

    def __init__(self, function: Callable[..., Any], name: str | None) -> None:
        if not callable(function):
            raise Misuse("Give a decorator's options by keyword, as in @bide.step(retries=3).")
        self.function = function
        self.name = checked_text(name or function.__name__, "name", 200)
        self.signature = inspect.signature(function)

    @property
    def takes_names(self) -> bool:
        """Whether every argument can be given by name."""
        kinds = {parameter.kind for parameter in self.signature.parameters.values()}
        return not kinds & {inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.VAR_POSITIONAL}

    def _codec(self, choose: Callable[[dict[str, Any]], Any]) -> Codec:
        try:
            return Codec(choose(get_type_hints(self.function, include_extras=True)), final=self.final)
        except (NameError, PydanticUserError) as error:
            cause = str(error).partition(". ")[0]
            raise Misuse(f"The annotations of {self.name} do not describe saveable data: {cause}") from None

    @functools.cached_property
    def result(self) -> Codec:
        return self._codec(lambda hints: hints.get("return", Any))

    @functools.cached_property
    def input(self) -> Codec:
        return self._codec(self._input_type)

    @property
    def input_type(self) -> Any:
        return self._input_type(get_type_hints(self.function, include_extras=True))

    def _input_type(self, hints: dict[str, Any]) -> Any:
        named = {n: p for n, p in self.signature.parameters.items() if p.kind != p.VAR_KEYWORD}
        fields = {
            name: hints.get(name, Any) if given.default is given.empty else NotRequired[hints.get(name, Any)]
            for name, given in named.items()
        }
        extra: Any = "forbid" if len(named) == len(self.signature.parameters) else "allow"
        return with_config(CONFIG | {"extra": extra})(TypedDict(self.name, fields))  # type: ignore[operator]

    def encode_input(self, input: Mapping[str, Any] | None) -> str:
        return self.prepare_input(input).text

    def prepare_input(self, input: Mapping[str, Any] | None) -> Saved:
        if not isinstance(input, Mapping | None):
            raise Invalid("input", f"give {self.name} its arguments by name, as in {{'order': 'A-17'}}")
        return self.input.prepare(dict(input or {}), "input")
