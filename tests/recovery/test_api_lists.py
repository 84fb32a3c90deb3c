"""What every list of the API has in common, and the list of flows."""

from decimal import Decimal

import jsonschema
from pydantic import BaseModel, SecretStr

import bide
from bide.urls import api as ninja_api
from tests.support.api import Api


def test_a_list_refuses_a_parameter_that_it_does_not_know(db):
    admin, checked = Api.of("admin", role="admin"), []
    for path, methods in ninja_api.get_openapi_schema()["paths"].items():
        if "Page_" in str(methods.get("get")):
            url = path.removeprefix("/api/v1").replace("{id}", "1")
            refused = admin.get(url, stat="open")
            assert (refused.status_code, refused.json()["errors"][0]["field"]) == (422, "stat"), path
            known = [one["name"] for one in methods["get"]["parameters"] if one["in"] == "query"]
            assert all(name in refused.json()["detail"] for name in known)
            assert admin.get(url, limit=1).status_code != 422
            checked.append(url)
    assert {"/human-tasks", "/runs", "/flows"} < set(checked)
    assert admin.get("/human-tasks/export", since="2026", untill="2026").status_code == 422
    assert Api().get("/runs", stat="open").status_code == 401


class Line(BaseModel):
    amount: Decimal


def test_a_flow_is_listed_with_its_input_schema(db):
    @bide.flow(title="Submit an invoice")
    def submit(lines: list[Line], pdf: bide.File | None = None, pin: SecretStr = "1234", days: int = 30):
        pass

    @bide.flow
    def unreadable(thing: "Missing"):  # noqa: F821
        pass

    flows = {flow["name"]: flow for flow in Api.of("ann").get("/flows").json()["items"]}
    schema = flows["submit"]["input_schema"]
    assert flows["submit"]["title"] == "Submit an invoice" and flows["unreadable"]["input_schema"] is None
    assert schema["required"] == ["lines"] and schema["properties"]["days"]["default"] == 30
    assert "1234" not in str(schema)
    validator = jsonschema.Draft202012Validator(schema)
    assert validator.is_valid({"lines": [{"amount": "1.10"}]})
    assert not validator.is_valid({"lines": [{}]}) and not validator.is_valid({"lines": [], "other": 1})
