"""A flow's input as JSON Schema, for the clients that start it."""

from typing import Any

import structlog
from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue
from pydantic_core import core_schema

from recovery.errors import redact
from recovery.runs.definitions import Flow
from recovery.values.secrets import holds_secret

log = structlog.get_logger(__name__)


class _Generator(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}  # one field that has no schema leaves the others theirs

    def default_schema(self, schema: core_schema.WithDefaultSchema) -> JsonSchemaValue:
        made = super().default_schema(schema)
        if made.get("writeOnly") or holds_secret(schema.get("default")):
            made.pop("default", None)
        return made


def input_schema(flow: Flow[..., Any]) -> dict[str, Any] | None:
    """None if its annotations cannot be read."""
    try:
        schema = TypeAdapter(flow.input_type).json_schema(schema_generator=_Generator)
    except Exception as error:  # a class of the user's may raise anything
        log.warning("a flow's input has no JSON Schema", flow=flow.name, error=redact(error))
        return None
    for name, field in schema.get("properties", {}).items():
        default = flow.signature.parameters[name].default if name in flow.signature.parameters else ...
        if isinstance(default, str | int | None) and "writeOnly" not in str(field):
            field["default"] = default
    return schema
