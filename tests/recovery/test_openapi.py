"""The OpenAPI document, and the check that holds every reply in these tests to it."""

import enum
import json
import re
from typing import Annotated

import pytest
from django.http import HttpResponse, JsonResponse
from ninja import Query
from pydantic import create_model

from recovery.api import control
from recovery.api.openapi import DocumentedAPI, NameClash
from recovery.api.problems import problem
from recovery.api.schema_names import Named
from recovery.errors import Gone
from tests.support.openapi import check_reply, document

Colour, OtherColour = enum.StrEnum("Colour", "red green"), enum.StrEnum("Colour", "blue")


def schemas_of(reply, query):
    def paint(request, colour: Query[query]): ...

    api = DocumentedAPI()
    api.get("/paint", response=create_model("Paint", colour=reply))(paint)
    return api.get_openapi_schema(path_prefix="")["components"]["schemas"]


@pytest.mark.parametrize("reply, query", [(Colour, OtherColour), (tuple[Colour, OtherColour], int)])
def test_two_types_cannot_share_a_name(reply, query):
    with pytest.raises(NameClash, match="Colour"):
        schemas_of(reply, query)


def test_a_type_can_take_another_name_in_the_document():
    schemas = schemas_of(Annotated[Colour, Named("Shade")], OtherColour)
    assert (schemas["Shade"]["title"], schemas["Shade"]["enum"]) == ("Shade", ["red", "green"])


def test_two_routes_cannot_share_a_name():
    api = DocumentedAPI()
    for path in ("/one", "/two"):
        api.get(path, operation_id="paint")(lambda request: None)
    with pytest.raises(NameClash, match="paint"):
        api.get_openapi_schema(path_prefix="")


@pytest.mark.parametrize(
    "schema, field, value",
    [
        ("RunOut", "status", "queued"),
        ("RepositoryState", "status", "syncing"),
        ("TransferOut", "phase", "uploading"),
        ("MessageOut", "state", "sent"),
        ("RequestOut", "state", "held_up"),
    ],
)
def test_each_status_has_its_own_values(schema, field, value):
    schemas = document()["components"]["schemas"]
    assert value in schemas[schemas[schema]["properties"][field]["$ref"].rpartition("/")[2]]["enum"]


def test_every_reference_resolves_and_every_reply_has_a_schema():
    named = set(re.findall(r'"#/components/schemas/(.*?)"', json.dumps(document())))
    assert named == set(document()["components"]["schemas"])
    for path, methods in document()["paths"].items():
        for operation in methods.values():
            assert {"401", "403", "422", "429", "503"} < set(operation["responses"]), path
            for status, reply in operation["responses"].items():
                assert status == "204" or all(kind["schema"] for kind in reply["content"].values()), path


def test_a_body_that_changes_only_what_it_names_lists_no_defaults():
    for name in ("FlowIn", "ChangeIn", "RetentionIn", "RepositoryChange"):
        fields = document()["components"]["schemas"][name]["properties"]
        assert [field for field in fields if "default" in fields[field]] == [], name


def test_no_default_could_be_taken_for_text():
    for name, schema in document()["components"]["schemas"].items():
        for field in schema.get("properties", {}).values():
            assert not ("anyOf" in field and isinstance(field.get("default"), list | dict)), name


def test_the_streamed_export_fits_the_document(api):
    streamed = api("aud", role="auditor").get("/human-tasks/export", since="2026-01-01", format="json")
    check_reply("GET", "/api/v1/human-tasks/export", JsonResponse(json.loads(streamed.getvalue())))


@pytest.mark.parametrize(
    "reply, complaint",
    [
        (JsonResponse({"name": "default", "concurrency": "3"}), r"at \$.concurrency"),
        (JsonResponse({"name": "default"}), "'concurrency' is a required property"),
        (HttpResponse("<p>"), "as text/html"),
        (problem(410, "gone", "Gone."), "410, which the OpenAPI document does not declare"),
        (problem(422, "invalid", "No.", errors=["name"]), r"at \$.errors\[0\]"),
    ],
)
def test_a_reply_unlike_the_document_is_caught(reply, complaint):
    with pytest.raises(AssertionError, match=complaint):
        check_reply("GET", "/api/v1/workspace", reply)


def test_the_shared_client_checks_its_replies(api, monkeypatch):
    def gone(request):
        raise Gone("Gone.")

    monkeypatch.setattr(control, "caller", gone)
    with pytest.raises(AssertionError, match="410"):
        api("ann").get("/workspace")
