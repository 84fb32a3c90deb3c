"""What every route shares: authentication, errors as RFC 9457 problems, and paging."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from http import HTTPStatus
from inspect import iscoroutinefunction
from typing import Annotated, Any, Generic, TypeVar, get_type_hints
from uuid import UUID

import structlog
from django.core.exceptions import RequestDataTooBig
from django.db.models import Model, QuerySet
from django.http import Http404, HttpRequest, HttpResponse
from django.urls import URLPattern
from ninja import NinjaAPI, Schema
from ninja.errors import AuthenticationError, HttpError, ValidationError
from ninja.parser import Parser
from ninja.security import HttpBearer, SessionAuth
from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from recovery.api.openapi import DocumentedAPI
from recovery.api.problems import problem, problem_for
from recovery.api.waiting import Held, LongPoll
from recovery.auth.access import Caller, caller_for_key, roles
from recovery.auth.rate_limits import count_request
from recovery.errors import BideError, Forbidden, Invalid, TooLarge, redact
from recovery.models import DEFAULT_WORKSPACE, Role
from recovery.observability.outages import outage_behind
from recovery.runs.spans import TracingSettings
from recovery.values import MAX_DEPTH, checked_text, parse_json

log = structlog.get_logger(__name__)

_NO_KEY = "Send a key as `Authorization: Bearer KEY`, or sign in."
_BAD_KEY = "This key is unknown, expired or revoked. Send a valid one as `Authorization: Bearer KEY`."

Item = TypeVar("Item")
Row = TypeVar("Row", bound=Model)

# Text that is compared with, or saved in, a column.
Text = Annotated[str, AfterValidator(lambda value: checked_text(value, "text", 10_000, blank=True))]


class Body(BaseModel):
    """A request's body. A misspelt field is refused rather than ignored."""

    model_config = ConfigDict(extra="forbid")


def _without_defaults(schema: dict[str, Any]) -> None:
    for field in schema["properties"].values():
        field.pop("default", None)


class Changes(Body):
    """A body whose missing fields stay as they are. It lists no defaults, or clients would send them."""

    model_config = ConfigDict(json_schema_extra=_without_defaults)


class Paging(Schema):
    limit: int = Field(50, ge=1, le=500)
    cursor: UUID | None = Field(None, description="The `next` of the page before.")


class Page(BaseModel, Generic[Item]):
    items: list[Item]
    next: UUID | None


def page(rows: QuerySet[Row], paging: Paging, show: Callable[[Row], Item]) -> Page[Item]:
    """One page of rows, newest first by id."""
    if paging.cursor:
        rows = rows.filter(pk__lt=paging.cursor)
    found = list(rows.order_by("-pk")[: paging.limit + 1])
    more = len(found) > paging.limit
    return Page(items=[show(row) for row in found[: paging.limit]], next=found[-2].pk if more else None)


def caller(request: HttpRequest, role: Role = Role.VIEWER) -> Caller:
    found: Caller = request.auth  # type: ignore[attr-defined]
    return found.require(role)


def callers_trace(request: HttpRequest) -> AbstractContextManager[None]:
    """A run that starts inside this joins the trace in the request's `traceparent` header."""
    if not TracingSettings.get().tracing:
        return nullcontext()
    from recovery.base import telemetry

    return telemetry.continuing(request.headers)


# These two class names are the security schemes of the OpenAPI document.
class _Key(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Caller | None:
        found = caller_for_key(token.strip())
        if found and not LongPoll.of(request).is_counted:
            count_request(found)
        return found


class _Session(SessionAuth):
    def __call__(self, request: HttpRequest) -> Any:
        # Asked only of a browser, so that a bad key is a 401 and not a CSRF failure.
        if "Authorization" in request.headers or not request.user.is_authenticated:
            return None
        return super().__call__(request)

    def authenticate(self, request: HttpRequest, key: str | None) -> Caller:
        held = roles(request.user)
        usual = DEFAULT_WORKSPACE if DEFAULT_WORKSPACE in held else next(iter(held), DEFAULT_WORKSPACE)
        workspace = request.headers.get("Bide-Workspace", usual)
        if workspace not in held:
            raise Forbidden("You are not a member of that workspace.")
        return Caller(request.user, workspace, held[workspace])


class _Parser(Parser):
    def parse_body(self, request: HttpRequest) -> Any:
        try:
            return parse_json(request.body)
        except RecursionError:
            raise Invalid("body", f"it is nested more than {MAX_DEPTH} levels deep") from None
        except ValueError as error:
            raise BideError(f"The body is not JSON: {error}") from None


def _field(location: tuple[Any, ...]) -> str:
    # ninja puts the source first, then for a body the name of the view's parameter.
    return ".".join(map(str, location[2 if location[0] == "body" else 1 :])) or str(location[0])


def _error_response(request: HttpRequest, error: Any) -> HttpResponse:
    if isinstance(error, HttpError) and isinstance(error.__cause__, BideError):
        error = error.__cause__
    if isinstance(error, ValidationError):
        first, *rest = [(_field(item["loc"]), _message(item["msg"])) for item in error.errors[:20]]
        error = Invalid(*first, *rest)
    if isinstance(error, RequestDataTooBig):
        error = TooLarge(
            "body", "it is too large: a payload can be at most 1 MiB, so upload more to /api/v1/files"
        )
    match error:
        case Held():
            return HttpResponse(status=HTTPStatus.NO_CONTENT)  # never sent
        case BideError():
            return problem_for(error)
        case AuthenticationError():
            return problem(401, "unauthorized", _BAD_KEY if "Authorization" in request.headers else _NO_KEY)
        case HttpError():
            code = HTTPStatus(error.status_code).name.lower()
            return problem(error.status_code, code, str(error))
        case Http404():
            return problem(404, "not_found", "There is nothing at this address.")
    if outage := outage_behind(error):
        log.warning("the database could not serve a request", error=redact(error))
        LongPoll.of(request).outage = outage
        return problem_for(outage)
    log.error("request failed", exc_info=error)
    return problem(500, "internal", "Bide could not handle this request. Its log says where it failed.")


def _message(text: str) -> str:
    """A validation message, without the field's name that an `Invalid` has put in it."""
    return text.partition(": ")[2] or text if text.startswith("Value error, ") else text


def urls_of(api: NinjaAPI) -> Any:
    """The API's URLs, each wrapped to answer 405 as a problem: ninja sends it before any error handler."""
    patterns, *names = api.urls
    for pattern in patterns:
        if isinstance(pattern, URLPattern) and not iscoroutinefunction(pattern.callback):
            pattern.callback = _with_problem_for_405(pattern.callback)
    return patterns, *names


def _with_problem_for_405(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    @wraps(view)
    def answer(request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        response = view(request, *args, **kwargs)
        if response.status_code != HTTPStatus.METHOD_NOT_ALLOWED:
            return response
        refusal = problem(405, "method_not_allowed", f"This route takes {response['Allow']}.")
        refusal["Allow"] = response["Allow"]
        return refusal

    return answer


def _refusing_unknown_filters(view: Callable[..., Any]) -> Callable[..., Any]:
    """A list that ignored a misspelt filter would pass for a filtered one."""
    takes = get_type_hints(view)
    shape = getattr(takes.pop("return", None), "model_fields", {})
    known = [name for kind in takes.values() for name in getattr(kind, "model_fields", ())]
    if "items" not in shape and not known:
        return view

    @wraps(view)
    def checked(request: HttpRequest, **arguments: Any) -> Any:
        # A list that has one page takes the paging of the others.
        takes = known or list(Paging.model_fields)
        if request.method == "GET" and (unknown := [name for name in request.GET if name not in takes]):
            name = ascii(unknown[0][:100])[1:-1]
            raise Invalid(name, f"this list has no such parameter. It takes {', '.join(takes)}")
        return view(request, **arguments)

    return checked


def make_api() -> NinjaAPI:
    api = DocumentedAPI(
        title="Bide",
        version="1",
        urls_namespace="bide-api",
        auth=[_Key(), _Session()],
        parser=_Parser(),
    )
    api.add_decorator(_refusing_unknown_filters)
    for kind in (Exception, Http404, HttpError, ValidationError, AuthenticationError):
        api.add_exception_handler(kind, _error_response)
    return api
