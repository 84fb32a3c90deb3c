"""Marked tools: their registry, and turning arguments into a plan. Importable before Django set-up."""

import functools
import inspect
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from string import Formatter
from typing import Any, Literal, get_type_hints

from pydantic import Secret, SecretBytes, SecretStr, TypeAdapter, ValidationError

from humantasks.agents.plans import MAX_TARGET, Arguments, Plan, parse_risk, tool_name
from recovery.base.durations import Duration
from recovery.errors import BideError, Invalid, Misuse, problems
from recovery.runs.definitions import Effect, Policy
from recovery.values import Saved, canonical, check_depth, checked_text

TOOLS: dict[str, dict[str, "Tool"]] = {}  # by name, then by module


class ToolRefused(BideError):
    """A marked call did not run. `feedback` is what the person who rejected it wrote."""

    status = 403
    code = "tool_refused"

    def __init__(
        self,
        message: str,
        outcome: Literal["rejected", "denied", "expired"] = "denied",
        by: str | None = None,
        feedback: str = "",
    ) -> None:
        super().__init__(message)
        self.outcome, self.by, self.feedback = outcome, by, feedback


@dataclass(frozen=True)
class Terms:
    """A tool's approvers, quorum and approval timeout. A guardrail rule can override the first two."""

    approvers: str | Sequence[str] = ()
    quorum: int = 1
    timeout: Duration | None = None
    self_approval: bool = True


class Tool(Effect):
    def __init__(
        self,
        function: Callable[..., Any],
        name: str | None,
        policy: Policy,
        check: Callable[..., Any] | None,
        *,
        risk: str,
        target: str | Callable[..., Any],
        secret: Sequence[str],
        terms: Terms,
    ) -> None:
        super().__init__(function, name, policy, check)
        self.name, self.risk, self.terms = tool_name(self.name), parse_risk(risk), terms
        self.secret = frozenset([secret] if isinstance(secret, str) else secret)
        parameters = self.signature.parameters
        if any(one.kind in (one.POSITIONAL_ONLY, one.VAR_POSITIONAL) for one in parameters.values()):
            raise Misuse(f"The tool {self.name} gets its arguments by name, so it cannot take *args or `/`.")
        if isinstance(target, str):
            target = f"{{{target}}}" if target in parameters else target
            fields = [field for _, field, _, _ in Formatter().parse(target) if field is not None]
            self._named = {re.split(r"[.\[]", field)[0] for field in fields}
        else:
            self._named = set()
        self._target = target
        if stray := sorted((self.secret | self._named) - set(parameters)):
            raise Misuse(f"The tool {self.name} has no parameter named {stray[0]!r}.")

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self._input_type(get_type_hints(self.function, include_extras=True)))

    def by_name(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        self.signature.bind(*args, **kwargs)
        return {**dict(zip(self.signature.parameters, args, strict=False)), **kwargs}

    def normalise(self, given: Mapping[str, Any] | Arguments) -> Arguments:
        """Validate arguments and fill in defaults, so that a reviewer sees all that the call gets."""
        codec = self.input
        typed = self._validated(self.typed(given) if isinstance(given, Arguments) else given)
        arguments = self._written(typed)
        back = codec.decode(arguments.text, "arguments")
        if self._written(back).values != arguments.values:
            raise Misuse(f"The arguments of {self.name} change when read back, so none could be approved.")
        # An instance of a subclass has fields that its annotation does not write.
        wider = [name for name in typed if canonical(typed[name], name) != canonical(back[name], name)]
        if not wider:
            return arguments
        every = self._written(typed, subclasses=True)
        values = arguments.values | {name: every.values[name] for name in wider}
        return Arguments.of(values, arguments.secret | every.secret)

    def whole(self, given: Mapping[str, Any]) -> Saved:
        return self.input.prepare(self._validated(given), "arguments")

    def _validated(self, given: Mapping[str, Any]) -> dict[str, Any]:
        check_depth(named := dict(given), "arguments")
        parameters = self.signature.parameters.items()
        defaults = {name: one.default for name, one in parameters if one.default is not one.empty}
        try:
            return dict(self._adapter.validate_python(defaults | named, by_name=True))
        except ValidationError as error:
            first, *rest = problems(error, "arguments")
            raise Invalid(*first, *rest) from None

    def _written(self, typed: Mapping[str, Any], *, subclasses: bool = False) -> Arguments:
        hidden = set(self.secret)
        dumped = self._adapter.dump_python(typed, round_trip=True, serialize_as_any=subclasses)
        plain = {name: _reveal(value, functools.partial(hidden.add, name)) for name, value in dumped.items()}
        values = json.loads(canonical(plain, "arguments"))
        return Arguments.of({name: values[name] for name in plain}, hidden & set(plain))

    def typed(self, arguments: Arguments) -> dict[str, Any]:
        values: dict[str, Any] = self.input.decode(arguments.text, "arguments")
        return values

    def plan(self, arguments: Arguments) -> Plan:
        values = self.typed(arguments)
        if isinstance(self._target, str):
            if shown := sorted(self._named & arguments.secret):
                raise Misuse(f"The target of {self.name} would show its secret argument {shown[0]}.")
            target = self._target.format_map(values)
        else:
            wanted = inspect.signature(self._target).parameters
            takes_all = any(one.kind == one.VAR_KEYWORD for one in wanted.values())
            target = self._target(**{key: item for key, item in values.items() if takes_all or key in wanted})
        return Plan(self.name, parse_target(str(target)), self.risk, arguments)


def parse_target(text: Any) -> str:
    return checked_text(text, "target", MAX_TARGET, blank=True).strip()


def _reveal(value: Any, found: Callable[[], None]) -> Any:
    """Unwrap pydantic secrets. They would be dumped as stars, and the call would run with those."""
    if isinstance(value, Secret | SecretStr | SecretBytes):
        found()
        return value.get_secret_value()
    if isinstance(value, dict):
        return {key: _reveal(item, found) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_reveal(item, found) for item in value]
    if isinstance(value, set | frozenset):
        return {_reveal(item, found) if isinstance(item, SecretStr | SecretBytes) else item for item in value}
    return value


def find_tool(name: str, module: str = "") -> Tool | None:
    """Find a tool in its module, or else by its name if that is unique: a deploy may have moved it."""
    found = TOOLS.get(name, {})
    return found.get(module) or (next(iter(found.values())) if len(found) == 1 else None)


def marked(function: Any) -> Tool | None:
    found = getattr(function, "bide_tool", None)
    return found if isinstance(found, Tool) else None


# Set while an agent's framework runs. It hands a marked call to the flow instead of making it.
DEFER: ContextVar[Callable[[Tool, dict[str, Any]], Any] | None] = ContextVar("bide_defer", default=None)
