"""Sandboxed Liquid templates for rules. They see only plain data, and their work is bounded."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, lru_cache, wraps
from typing import Any

from liquid import BoundTemplate, Environment, RenderContext
from liquid.builtin.expressions.primitive import IntegerLiteral, RangeLiteral
from liquid.exceptions import LiquidError

from recovery.errors import Invalid

MAX_ITERATIONS = 10_000
MOST_TEXT = 1_000_000
# Each lengthens its text by a factor, so a chain of them grows exponentially.
_ENCODERS = ["escape", "escapejs", "url_encode", "base64_encode", "base64_url_safe_encode"]


class _Sandbox(Environment):
    loop_iteration_limit = MAX_ITERATIONS
    local_namespace_limit = MOST_TEXT
    output_stream_limit = MOST_TEXT


def _bounded(function: Callable[..., Any], growth: Callable[..., int]) -> Callable[..., Any]:
    """Check a filter's output size beforehand. Liquid's own limits apply only after it is built."""

    @wraps(function)
    def checked(value: Any, *arguments: Any, **options: Any) -> Any:
        if growth(value, *arguments) > MOST_TEXT:
            raise OverflowError
        return function(value, *arguments, **options)

    return checked


@cache
def _environment() -> Environment:
    sandbox = _Sandbox()
    for name in ("include", "render"):
        del sandbox.tags[name]
    growths: dict[str, Callable[..., int]] = {
        "replace": lambda value, old, new="": str(value).count(str(old)) * len(str(new)),
        "join": lambda value, glue=" ": len(value) * len(str(glue)) if isinstance(value, list | range) else 0,
        **dict.fromkeys(
            ["append", "prepend", "concat"], lambda value, more: len(str(value)) + len(str(more))
        ),
        **dict.fromkeys(_ENCODERS, lambda value: len(str(value))),
    }
    for name, growth in growths.items():
        sandbox.filters[name] = _bounded(sandbox.filters[name], growth)
    return sandbox


def _expressions(nodes: Any, context: RenderContext) -> Iterator[Any]:
    for node in nodes:
        waiting = list(node.expressions())
        while waiting:
            expression = waiting.pop()
            waiting += expression.children()
            yield expression
        yield from _expressions(node.children(context), context)


@lru_cache(maxsize=256)
def parse(source: str, field: str) -> BoundTemplate:
    try:
        template = _environment().from_string(source)
    except (LiquidError, RecursionError) as error:
        raise Invalid(field, _syntax_error(error)) from None
    for part in _expressions(template.nodes, RenderContext(template)):
        if isinstance(part, RangeLiteral) and not all(
            isinstance(end, IntegerLiteral) and abs(end.value) <= MAX_ITERATIONS for end in part.children()
        ):
            raise Invalid(field, f"a range must be two plain numbers, each at most {MAX_ITERATIONS:,}")
    return template


def render(source: str, variables: Mapping[str, Any], field: str) -> str:
    template = parse(source, field)
    try:
        return template.render(variables)
    except OverflowError:
        raise Invalid(field, f"it builds more than {MOST_TEXT:,} characters") from None
    except Exception as error:
        # The type alone, since a filter's message may quote the event's data.
        raise Invalid(field, f"it could not be rendered ({type(error).__name__})") from None


def _syntax_error(error: Exception) -> str:
    token = getattr(error, "token", None)
    line = token.source.count("\n", 0, token.start_index) + 1 if token and token.start_index >= 0 else 0
    return f"{getattr(error, 'message', 'it is nested too deeply')}{f', on line {line}' if line else ''}"


def variables(source: str) -> list[list[str]]:
    """The path of each variable that a template takes from its data."""
    return [list(map(str, path)) for path in parse(source, "template").global_variable_segments()]
