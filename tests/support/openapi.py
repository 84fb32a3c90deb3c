"""Holds each of the API's replies to the OpenAPI document."""

import json
import re
from functools import cache

from django.test import Client
from django.urls import resolve
from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

PROBLEM = "#/components/schemas/Problem"


@cache
def document():
    from bide.urls import api

    return json.loads(json.dumps(api.get_openapi_schema(path_prefix="/api/")))


@cache
def _validator(schema):
    whole = {**json.loads(schema), "components": document()["components"]}
    return Draft202012Validator(whole, format_checker=Draft202012Validator.FORMAT_CHECKER)


def check_reply(method, path, response):
    """Its status and media type are declared for its route, and its JSON fits their schema."""
    route = "/" + re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", resolve(path).route)
    status, said = response.status_code, f"{method} {route} answered {response.status_code}"
    if operation := document()["paths"].get(route, {}).get(method.lower()):
        assert str(status) in operation["responses"], f"{said}, which the OpenAPI document does not declare"
        content = operation["responses"][str(status)].get("content")
    elif status >= 400:  # there is no such route or method
        content = {"application/problem+json": {"schema": {"$ref": PROBLEM}}}
    else:
        assert route == "/api/v1/openapi.json", f"{said}, but is not in the OpenAPI document"
        return
    if not content:
        assert not response.content, f"{said} with a body, and the OpenAPI document declares none"
        return
    media_type = response["Content-Type"].partition(";")[0]
    assert media_type in content, f"{said} as {media_type}, and the OpenAPI document has {list(content)}"
    # A stream can be read only once, and that is left to the test.
    if media_type.endswith("json") and not response.streaming and method != "HEAD":
        validator = _validator(json.dumps(content[media_type]["schema"]))
        error = best_match(validator.iter_errors(json.loads(response.content)))
        assert not error, f"{said}, unlike the OpenAPI document at {error.json_path}: {error.message}"


class CheckedClient(Client):
    def request(self, **request):
        response = super().request(**request)
        sent = response.wsgi_request
        if sent.path_info.startswith("/api/v1/"):
            check_reply(sent.method, sent.path_info, response)
        return response
