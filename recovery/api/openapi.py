"""The OpenAPI document, fit for generating clients: unique names, and every reply that a route gives."""

import json
import re
from typing import Any

from ninja import NinjaAPI
from ninja.openapi.schema import REF_TEMPLATE, OpenAPISchema
from ninja.operation import Operation

from recovery.api.problems import MEDIA_TYPE, Problem

_MEANINGS = {
    400: "The request cannot be read, or cannot be carried out as it stands.",
    401: "The key is missing, unknown, expired or revoked.",
    403: "The caller may not do this.",
    404: "What it names does not exist, or is hidden from the caller.",
    409: "It conflicts with how things stand. The loser of a race gets `winner`.",
    410: "It has expired, or been cancelled or deleted.",
    413: "The request, or a value in it, is too large.",
    422: "A value does not fit. `errors` names each field.",
    429: "The key is past its rate limit.",
    500: "Bide failed. Its log says where.",
    503: "Bide cannot serve this now. A write may have been saved, so send it again with the same key.",
}
_OF_ANY_ROUTE = {400, 401, 403, 422, 429, 500, 503}
_OF_A_WRITE = {404, 409, 413}
_RETRY_AFTER = {"Retry-After": {"description": "Seconds to wait.", "schema": {"type": "integer"}}}


def _refusal(status: int) -> dict[str, Any]:
    content = {MEDIA_TYPE: {"schema": {"$ref": REF_TEMPLATE.format(model=Problem.__name__)}}}
    headers = {"headers": _RETRY_AFTER} if status in (429, 503) else {}
    return {"description": _MEANINGS[status], "content": content, **headers}


def refusals(*statuses: int) -> dict[str, Any]:
    """A route's `openapi_extra`, for errors that others of its method and path do not give."""
    return {"responses": {status: _refusal(status) for status in statuses}}


def gives(description: str, schemas: dict[str, Any], *statuses: int) -> dict[str, Any]:
    """The `openapi_extra` of a route that builds its own response: a schema for each media type."""
    content = {media_type: {"schema": schema} for media_type, schema in schemas.items()}
    success = {"description": description, "content": content}
    return {"responses": {200: success, **refusals(*statuses)["responses"]}}


DOWNLOAD = gives("The file.", {"application/octet-stream": {"type": "string", "format": "binary"}}, 409)
MAY_BE_GONE = refusals(410)


class NameClash(Exception):
    pass


class _Document(OpenAPISchema):
    def add_schema_definitions(self, definitions: dict[str, Any]) -> None:
        # ninja would keep the last of each name. Generators name a class after its title.
        for name, schema in definitions.items():
            titled = {**schema, "title": name}
            for field in schema.get("properties", {}).values():
                # Where text is allowed too, openapi-python-client would send this as the text "[]".
                if field.get("default") in ([], {}):
                    del field["default"]
            # pydantic spells out the modules, with `__`, of two that meet in one model.
            if self.schemas.setdefault(name, titled) != titled or "__" in name:
                raise NameClash(f"Two types are called {name}. Rename one, or annotate it with `Named`.")

    def operation_details(self, operation: Operation) -> dict[str, Any]:
        name = operation.operation_id or self.api.get_openapi_operation_id(operation)
        if name in self.all_operation_ids:
            raise NameClash(f"Two routes are called {name}. Give one an `operation_id`.")
        details = super().operation_details(operation)
        statuses = _OF_ANY_ROUTE | ({404} if "{" in operation.path else set())
        statuses |= set() if operation.methods == ["GET"] else _OF_A_WRITE
        responses = refusals(*statuses)["responses"] | details["responses"]
        summary = name.replace("_", " ").capitalize()
        return {**details, "summary": summary, "responses": dict(sorted(responses.items()))}

    def get_components(self) -> dict[str, Any]:
        problem = Problem.model_json_schema(ref_template=REF_TEMPLATE)
        self.add_schema_definitions({**problem.pop("$defs"), Problem.__name__: problem})
        return super().get_components()

    def drop_unused_schemas(self) -> None:
        """ninja lists the models of query strings too, although it spells out their parameters."""
        used: set[str] = set()
        found = _references(self["paths"])
        while new := found - used:
            used |= new
            found = _references([self.schemas[name] for name in new])
        self["components"]["schemas"] = {name: self.schemas[name] for name in sorted(used)}


def _references(part: Any) -> set[str]:
    return set(re.findall(REF_TEMPLATE.format(model=r'([^"]+)'), json.dumps(part, default=str)))


class DocumentedAPI(NinjaAPI):
    def get_openapi_operation_id(self, operation: Operation) -> str:
        """The view's name, without its module, so that moving a view renames nothing in a client."""
        return operation.view_func.__name__

    def get_openapi_schema(
        self, *, path_prefix: str | None = None, path_params: dict[str, Any] | None = None
    ) -> OpenAPISchema:
        document = _Document(
            self, self.get_root_path(path_params or {}) if path_prefix is None else path_prefix
        )
        document.drop_unused_schemas()
        return document
